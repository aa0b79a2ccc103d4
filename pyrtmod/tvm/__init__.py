"""Libraries compiled by TVM: both calling conventions, host services and models."""
