"""The libraries of fixtures/unwind, for the tests of leaving a call and the processes that they start."""

import pyrtmod

DECLARATIONS = {
    "leaving": """
        struct wide { long values[6]; };
        typedef void (*fatal)(int) __attribute__((noreturn));
        int count(void), leave(int), check(int), leave_in_child(void);
        void give_up(void), leave_on_thread(void), leave_in_handler(void), leave_after_signal(int), release(void *);
        int leave_in_vfork_child(void), apply_after_fork(int (*)(int), int), fails_by_exit(void);
        void set_on_failure(void (*)(int)), fail(int);
        const char *leave_for_text(void);
        struct wide leave_for_struct(void);
        long double leave_for_long_double(void);
        int apply(int (*)(int), int), report(void (*)(int), int), report_fatal(fatal, int);
        int protect(int (*)(int), int), throw(int), protect_inside(int);
        long protect_on_thread(long);
        double keep_registers(int (*)(int), double, long);
    """,
    "throwing": """
        int attempt(int), recover(int), promise(int), give_up(int), exit_in_handler(int), is_handling(void);
        long guards_alive(void), guards_rolled_back(void);
    """,
    "locking": "void leave_locked(int); int fine(void);",
    "lacking": "double reach(void); void jump_to_it(void); int fine(void);",
}


class Functions:
    """A library's functions as attributes."""

    def __init__(self, path, kind="leaving", **options):
        self.module = pyrtmod.load_module(path, **options)
        self.module.define(DECLARATIONS[kind])

    def __getattr__(self, name):
        function = vars(self)[name] = self.module[name]
        return function


def frames_left():
    """How many more Python frames fit."""
    try:
        return frames_left() + 1
    except RecursionError:
        return 0
