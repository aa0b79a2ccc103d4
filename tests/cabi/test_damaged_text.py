"""Damaged C text gives clear errors and nothing else."""

import contextlib
import random
import re

import pytest

from pyrtmod import NotFoundError, load_module

SEED_TEXT = """
#define N (2 + sizeof(struct a) * 'c' >> 1)
#define F(x, ...) ((unsigned char)(x) ? add(__VA_ARGS__, 1) : L"w"[0] / 2.5f)
#define P (&a_variable)
typedef struct a { int x : 3, : 0; union { char c[4]; long double d; }; struct a *next; } A, *PA;
enum e : short { U = -1, V, W = V << 3 } __attribute__((packed));
typedef int (*fn)(const char data[n], int n, ...) __attribute__((aligned(8), mode(SI)));
struct __attribute__((packed)) b { _Alignas(8) A a[V + 2]; typeof(1UL) t; fn f; _Complex float z[]; };
static const double K = __builtin_offsetof(struct b, a[1].c) % 3;
extern int add(int, int) __asm__("add") __attribute__((access(read_only, 1, 2))), a_variable;
static inline int twice(int x) { return 2 * x; }
static const A table[] = { { 1, { "w" } }, [2].next = (A *)table };
static inline A walk(PA p, int n) {
    static int seen = 1; A copy = { .x = n++ };
    for (int i = 0; p && i < n; i += twice(i)) switch (*p->c) { case 1: goto out; default: p = p->next; break; }
    out: return seen ? copy : ({ __builtin_memcpy(&copy, table + 1, sizeof copy); (A){ 0 }; });
}
"""
TOKENS = re.findall(r'\w+\(|\w+|"\w*"|\'c\'|\.\.\.|<<|>>|[^ ]', SEED_TEXT)


@pytest.mark.parametrize("seed", range(4))
def test_mutations(lib, seed):
    path, generator, usable = lib("basics"), random.Random(seed), 0
    for _ in range(100):
        tokens = list(TOKENS)
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(len(tokens))
            added = generator.choices([*TOKENS, "99999999999999999", "0"], k=generator.randint(0, 2))
            tokens[at : at + generator.randint(0, 2)] = added
        module = load_module(path)
        with contextlib.suppress(ValueError, NotFoundError):
            module.define(" ".join(tokens))
            usable += len(dir(module.c))
            module.type("struct b")
    assert usable > 200  # a text with an unmatched bracket is refused whole


@pytest.mark.parametrize(
    "text",
    [
        "typedef int " + "(" * 5000 + "T" + ")" * 5000 + ";",
        "typedef " + "struct {" * 5000 + "int x;" + "} y;" * 4999 + "} T;",
        "enum { T = " + "-" * 5000 + "1 };".replace("--", "- - "),
        "enum { T = " + "1 ? 1 : " * 5000 + "1 };",
        "typedef char T[1ULL << 62][1ULL << 62];",
        "typedef struct s { struct s inner; } T;",
        "typedef int F0;" + "".join(f"typedef void (*F{n + 1})(F{n}, F{n});" for n in range(99)) + "F99 T(F99);",
    ],
    ids=lambda text: text[:24],
)
def test_limits(basics, text):
    with pytest.raises((ValueError, NotFoundError)):
        basics.define(text)
        basics.c.T()


def test_a_long_chain_of_types_is_no_trouble(basics):
    basics.define("typedef short T0;" + "".join(f"typedef T{n} T{n + 1};" for n in range(2000)))
    assert basics.c.T2000(7).value == 7
