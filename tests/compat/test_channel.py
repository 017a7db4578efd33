import socket
import threading

import msgspec
import pytest
from airflow.sdk import DAG, task
from airflow.sdk.execution_time import comms, task_runner
from airflow.sdk.execution_time.supervisor import set_supervisor_comms

from airsql.compat.channel import ask_ahead
from tests.support.databases import unique


@pytest.fixture
def supervisor():
    """The far end of a real worker's channel."""
    near, far = socket.socketpair()
    far.settimeout(20)
    with near, far, set_supervisor_comms(comms.CommsDecoder(socket=near)):
        yield far


def answer(supervisor):
    """Give the next Variable that is asked for, whose value is its name in capitals."""
    size = int.from_bytes(supervisor.recv(4, socket.MSG_WAITALL), "big")
    request = msgspec.msgpack.decode(supervisor.recv(size, socket.MSG_WAITALL), type=comms._RequestFrame)
    result = comms.VariableResult(key=request.body["key"], value=request.body["key"].upper())
    supervisor.sendall(comms._ResponseFrame(id=request.id, body=result.model_dump()).as_bytes())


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
