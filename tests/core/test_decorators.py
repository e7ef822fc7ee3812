"""Every kind of function is gated, keeps its looks, and stays gated when it is copied."""

import asyncio
import copy
import functools
import gc
import inspect
import os
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

from parapet import governance, governed_answer, governed_model, governed_tool
from tests.support import PERMIT, denial

SMALL = (
    PERMIT + "forbid (principal, action, resource is Tool) when { context.args has n && context.args.n > 1 };"
)
ONLY_ALICE = 'permit (principal == User::"alice", action, resource);'


@governed_tool
def plain(n: int = 1) -> int:
    """Doc."""
    return n


def bare(n=1):
    return n


renamed = governed_tool(bare)


class Account:
    @governed_tool
    def method(self, n=1):
        return n

    def bare(self, n=1):
        return n

    renamed = governed_tool(bare)

    @governed_tool
    @classmethod
    def above_class(cls, n=1):
        return n

    @classmethod
    @governed_tool
    def below_class(cls, n=1):
        return n

    @governed_tool
    @staticmethod
    def above_static(n=1):
        return n

    @staticmethod
    @governed_tool
    def below_static(n=1):
        return n


def test_every_copy_of_every_callable_is_gated(govern, alice):
    govern(SMALL + "forbid (principal, action, resource) when { context.injection };")
    account = Account()
    names = ["above_class", "below_class", "above_static", "below_static"]
    functions = [plain, renamed, account.method, account.renamed, functools.partial(Account.method, account)]
    functions += [getattr(owner, name) for owner in (account, Account) for name in names]
    functions += [governed_tool(account.bare), governed_tool(functools.partial(Account.bare, account))]
    for function in functions:
        for duplicate in (
            function,
            copy.copy(function),
            copy.deepcopy(function),
            pickle.loads(pickle.dumps(function)),
        ):
            assert duplicate() == duplicate(1) == 1
            assert not denial(duplicate, 2).decision.errors
            denial(duplicate, n=2)


def test_a_proxy_equals_only_itself():
    account = Account()
    assert renamed != bare and bare != renamed and len({renamed, bare}) == 2
    assert account.renamed != account.bare and account.method != Account().method
    assert {account.method} == {account.method}


def test_cloudpickle_keeps_the_gate(folder):
    script = f"""
        import asyncio, cloudpickle, parapet
        parapet.configure({str(folder(SMALL))!r})
        @parapet.governed_tool
        def plain(n, /, *rest, more=0, **others): return n
        @parapet.governed_tool
        async def coroutine(n=2): return n
        @parapet.governed_tool
        def generator(*, n): yield n
        class Account:
            @parapet.governed_tool
            def method(self, n): return n
        a, b, c, d, e = cloudpickle.loads(cloudpickle.dumps((plain, coroutine, generator, Account, Account().method)))
        with parapet.governance("u"):
            for call in (a, lambda n: asyncio.run(b(n)), lambda n: next(c(n=n)), d().method, e):
                print(call(1), end="")
                try: call(2)
                except parapet.GovernanceDenied: print("denied")
    """
    assert (
        subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True) == "1denied\n" * 5
    )


@pytest.mark.parametrize(
    "decorator", [governed_tool, governed_model, governed_answer, governed_tool(name="x")]
)
def test_functions_keep_their_looks(decorator):
    def function(a: int, /, b: str = "b", *c: int, d: float = 1.0, **e: int) -> int:
        """Doc."""

    async def coroutine(): ...
    def generator():
        yield

    async def async_generator():
        yield

    for original in (function, coroutine, generator, async_generator):
        governed = decorator(original)
        for look in (
            inspect.signature,
            inspect.getfullargspec,
            inspect.getdoc,
            inspect.getsource,
            inspect.isfunction,
        ):
            assert look(governed) == look(original)
        for kind in (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction):
            assert kind(governed) is kind(original)


def test_misuse_is_refused_when_decorating():
    class FrameworkTool:
        def __call__(self): ...

    def hiding(function):
        return lambda *args, **kwargs: function(*args, **kwargs)

    for misuse, message in (
        (lambda: governed_tool(scan="bdy")(lambda body, **more: None), '"bdy"'),
        (lambda: governed_tool(scan="more")(lambda **more: None), '"more"'),
        (lambda: governed_tool(hiding(bare)), "functools.wraps"),
        (lambda: governed_tool(FrameworkTool()), "directly above `def`"),
        (lambda: governed_tool(FrameworkTool), "takes a function"),
        (lambda: governed_tool("refund"), "name="),
        (lambda: governed_tool(scan="bdy")(lambda body: None), '"bdy"'),
        (lambda: governed_tool(facts=lambda order: {})(lambda order_id: None), '"order"'),
        (lambda: governed_answer(sources="docs")(lambda question: None), '"docs"'),
    ):
        with pytest.raises(TypeError, match=message):
            misuse()


def kinds(log):
    """One tool of each kind, with a way to run each to its end."""

    @governed_tool
    async def coroutine(n):
        log.append(plain())

    @governed_tool
    def generator(n):
        yield
        log.append(plain())

    @governed_tool
    async def async_generator(n):
        yield
        log.append(plain())

    async def consume(stream):
        return [item async for item in stream]

    return [
        (coroutine, asyncio.run),
        (generator, list),
        (async_generator, lambda stream: asyncio.run(consume(stream))),
    ]


def test_a_denied_tool_of_any_kind_never_starts(govern, alice):
    govern(SMALL)
    for tool, finish in kinds(log := []):
        denial(finish, tool(2))
    assert log == []


def test_work_runs_in_the_block_that_created_it(govern):
    govern(ONLY_ALICE)
    for tool, finish in kinds(log := []):
        with governance("alice"):
            allowed = tool(1)
        with governance("bob"):
            finish(allowed)
            denied = tool(1)
            denial(plain)
        orphan = tool(1)
        with governance("alice"):
            denial(finish, denied)
            denial(finish, orphan)
    assert log == [1, 1, 1]


def test_generators_keep_their_protocol_and_their_own_blocks(govern, decisions):
    govern(PERMIT)

    @governed_tool
    def echo():
        with governance("inner"):
            try:
                yield (yield)
            except KeyError:
                plain()
                yield "caught"
        return "done"

    with governance("outer"):
        stream = echo()
        assert (next(stream), stream.send(5)) == (None, 5)
        plain()
        assert stream.throw(KeyError()) == "caught"
        with pytest.raises(StopIteration, match="done"):
            next(stream)
    assert [principal for _, principal, *_ in decisions] == [
        'User::"outer"',
        'User::"outer"',
        'User::"inner"',
    ]


def test_an_abandoned_block_leaves_no_principal_behind(govern):
    govern(ONLY_ALICE)

    def ungoverned():
        with governance("carol"):
            yield

    with governance("alice"):
        next(stream := ungoverned())
    denial(plain)
    with governance("bob"):
        del stream
        gc.collect()
        denial(plain)


def test_bind_carries_a_block_into_threads(govern):
    govern(ONLY_ALICE)
    with governance("alice") as session, ThreadPoolExecutor(4) as pool:
        assert "session.bind" in str(denial(pool.submit(plain).result))
        assert list(pool.map(session.bind(plain), range(50))) == list(range(50))
        denial(pool.submit(plain).result)

        async def coroutine():
            return plain()

        assert pool.submit(asyncio.run, session.bind(coroutine)()).result() == 1


def test_concurrent_tasks_keep_their_principals(govern):
    govern("permit (principal, action, resource is Tool) when { context.args.user == principal.id };")

    @governed_tool
    async def own(user):
        await asyncio.sleep(0)
        return user

    async def request(user):
        async with governance(user):
            return [await own(user) for _ in range(3)]

    async def serve():
        return await asyncio.gather(*(request(str(number)) for number in range(50)))

    assert asyncio.run(serve()) == [[str(number)] * 3 for number in range(50)]


def test_signatures_are_kept_for_type_checkers():
    # No signature here names another package's types, and reading those takes mypy half a minute.
    alone = ["--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent", "--cache-dir"]
    command = [sys.executable, "-m", "mypy", *alone, os.devnull, "tests/core/typed_usage.py"]
    report = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert "1 source file" in report
    assert "typed_usage.py" not in report
