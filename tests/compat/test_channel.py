import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from airflow.sdk import DAG, task
from airflow.sdk.execution_time import comms, task_runner
from airflow.sdk.execution_time.supervisor import set_supervisor_comms

from airsql.compat.channel import ask_ahead
from airsql.files.stores.locations import connection_of
from airsql.runtime.attempt import Attempt
from airsql.runtime.connections import look_up
from tests.support.databases import unique


@pytest.fixture
def supervisor():
    """The far end of a real worker's channel."""
    near, far = socket.socketpair()
    far.settimeout(20)
    with near, far, set_supervisor_comms(comms.CommsDecoder(socket=near)):
        yield far


def answer(supervisor):
    """Give the next Variable or connection that is asked for. Its value or host is its name in capitals."""
    size = int.from_bytes(supervisor.recv(4, socket.MSG_WAITALL), "big")
    request = msgspec.msgpack.decode(supervisor.recv(size, socket.MSG_WAITALL), type=comms._RequestFrame)
    if name := request.body.get("conn_id"):
        unset = dict.fromkeys(("schema", "login", "password", "port", "extra"))
        result = comms.ConnectionResult(conn_id=name, conn_type="postgres", host=name.upper(), **unset)
    else:
        result = comms.VariableResult(key=request.body["key"], value=request.body["key"].upper())
    supervisor.sendall(comms._ResponseFrame(id=request.id, body=result.model_dump(by_alias=True)).as_bytes())


def variable(key):
    return task_runner.SUPERVISOR_COMMS.send(comms.GetVariable(key=key)).value


def test_a_worker_asks_at_once_and_each_question_gets_its_own_answer(supervisor):
    first, second = ask_ahead(lambda: variable("a")), ask_ahead(lambda: variable("b"))
    answer(supervisor)
    answer(supervisor)
    assert (second(), first(), first()) == ("B", "A", "A")


def test_an_error_is_raised_where_the_answer_is_waited_for(supervisor):
    waiting = ask_ahead(lambda: variable("a"))
    supervisor.shutdown(socket.SHUT_WR)
    with pytest.raises(EOFError):
        waiting()


def test_a_worker_looks_a_connection_up_from_a_loop(supervisor):
    found = ask_ahead(lambda: asyncio.run(look_up("shop", since=0)))
    answer(supervisor)
    assert found().host == "SHOP"


def give_up(looking_up):
    """Run a loop that ends during a look-up, and fail if the loop waits for it."""

    async def job():
        asking = asyncio.create_task(looking_up)
        for _ in range(50):  # Turns of the loop, so that a pause of the process leaves none out.
            await asyncio.sleep(0.01)
        assert asking.cancel()

    thread = ThreadPoolExecutor(1)
    ended = thread.submit(asyncio.run, job())
    thread.shutdown(wait=False)
    ended.result(timeout=10)


@pytest.mark.parametrize(
    "looking_up",
    [lambda: look_up("shop", since=0), lambda: connection_of("shop", Attempt())],
    ids=["database", "store"],
)
def test_a_loop_ends_without_waiting_for_a_slow_look_up(supervisor, looking_up):
    give_up(looking_up())
    answer(supervisor)
    later = ask_ahead(lambda: variable("b"))
    answer(supervisor)
    assert later() == "B"


def test_a_loop_that_ends_during_a_look_up_leaves_the_channel_free(supervisor):
    earlier = ask_ahead(lambda: variable("a"))
    supervisor.recv(1, socket.MSG_PEEK)
    give_up(look_up("shop", since=0))  # The look-up is still waiting for its turn as the loop ends.
    answer(supervisor)
    assert earlier() == "A"
    answer(supervisor)
    later = ask_ahead(lambda: variable("b"))
    answer(supervisor)
    assert later() == "B"


def test_dag_test_asks_once_and_in_the_thread_that_waits(run_dag):
    def ask():
        threads = []
        waiting = ask_ahead(lambda: threads.append(threading.get_ident()))
        assert not threads
        waiting()
        waiting()
        return threads == [threading.get_ident()]

    with DAG(unique("dag")) as dag:
        task(ask)()
    assert run_dag(dag).check().xcom("ask") is True
