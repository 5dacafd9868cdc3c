"""Logs of failed jobs, each with its right verdict."""

import signal

from support.console_excerpts import EXCERPTS
from support.console_wordings import WORDINGS
from support.consoles import (
    dump_signal,
    info,
    opening,
    ras,
    ras_counts,
    ras_rank,
    start,
    timeout,
    timeouts,
    torchrun,
    traceback,
    warning,
)

LOST_PEER = (
    "torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network "
    "error, NCCL version 2.27.5\nncclRemoteError: A call failed possibly due to a network error.\n"
    "Last error:\nsocketProgress: Connection closed by remote peer ant1<4242>"
)
RETRIES = (
    "NET/IB: Got completion from peer 192.0.2.{}<4242> with status=12 opcode=0 len=0 vendor err 129"
)
CANCELLED = "slurmstepd: error: *** JOB 71 ON ant0 CANCELLED AT 2026-04-12T08:16:00{} ***\n"
CHAINED = "KeyError: 3\n\nDuring handling of the above exception, another exception occurred:\n"
CAUGHT = "[rank1]: CUDA out of memory; halving the batch\n"
STOPPED = -signal.SIGTERM

# A name to the lines, the kind, the culprits, and a pattern that the verdict must hold.
CASES = {
    **WORDINGS,
    **EXCERPTS,
    "absent": (timeouts([0, 1, 3]) + dump_signal(2, 76, 76), "rank_absent", [2], "SeqNum=77"),
    "absent_of_two": (
        timeout(0) + dump_signal(1, 76, 76) + torchrun({0: -6, 1: STOPPED}),
        "rank_absent",
        [1],
        "",
    ),
    "absent_with_info": (
        start(4) + timeouts([0, 1, 3]) + dump_signal(2, 76, 76),
        "rank_absent",
        [2],
        "rank 2 +ant1",
    ),
    "one_ahead": (
        timeout(1) + dump_signal(0, 76, 76) + dump_signal(2, 76, 76),
        "rank_absent",
        [],
        "(?s)only rank 1 called.*one too many",
    ),
    "one_ahead_in_an_excerpt": (timeout(1) + dump_signal(2, 76, 76), "rank_absent", [], "too many"),
    "signalled_while_waiting": (timeout(0) + dump_signal(1, 77, 76), "stalled", [], "entered"),
    "came_once_its_peer_gave_up": (
        timeout(1) + dump_signal(0, 76, 76) + timeout(0),
        "stalled",
        [],
        "",
    ),
    "silent_in_an_excerpt": (
        timeouts([0, 1, 3], version="2.1"),
        "rank_absent",
        [],
        "no timeout of rank 2",
    ),
    "silent_until_stopped": (
        timeouts([1, 2, 3], version="2.3") + torchrun({1: -6, 0: STOPPED}),
        "rank_absent",
        [0],
        "",
    ),
    "all_entered": (start(4) + timeouts(range(4)), "stalled", [], "all ranks entered AllReduce"),
    "some_finished": (
        timeout(0, op="BROADCAST") + timeouts([1, 2], number=78),
        "stalled",
        [],
        "rank 0 never finished Broadcast",
    ),
    "count": (timeouts([0, 2, 3]) + timeout(1, count=8), "argument_mismatch", [1], "8 elements"),
    "count_of_two": (timeout(0) + timeout(1, count=8), "argument_mismatch", [], ""),
    "function_in_1.13": (
        timeouts([1, 2], version="1.13") + timeout(0, op="BROADCAST", version="1.13"),
        "argument_mismatch",
        [0],
        "may be a group's own",
    ),
    "uneven_all_to_all": (
        [x for r in range(3) for x in timeout(r, op="ALLTOALL_BASE", count=9 + r // 2)],
        "stalled",
        [],
        "",
    ),
    "sends_count_apart": (
        timeouts([0, 1], op="SEND") + timeout(2, op="RECV", number=9),
        "stalled",
        [],
        "",
    ),
    "subgroup": (
        [
            x
            for at, rank in enumerate([1, 5, 9])
            for x in timeout(rank, group=(7, "mesh_dp"), position=at, count=4 + (rank == 9))
        ],
        "argument_mismatch",
        [9],
        "mesh_dp",
    ),
    "two_subgroups": (
        timeouts([0], group=(3, "tp"), count=1)
        + timeout(4, group=(4, "tp"), position=1)
        + timeout(5, group=(4, "tp"), position=2),
        "stalled",
        [],
        "",
    ),
    "two_watchdogs_of_a_rank_interleave": (
        timeouts([0, 1], group=(7, "dp"))
        + timeout(2, group=(8, "tp"), count=3)[:1]
        + timeout(2, group=(7, "dp"))
        + timeout(2, group=(8, "tp"), count=3)[1:],
        "stalled",
        [],
        "",
    ),
    "subgroups_with_local_numbers": (
        [
            x
            for at, rank in enumerate([2, 5, 8])
            for x in timeout(rank, group=(7, "dp"), position=at, count=4 + (at == 2), version="2.3")
        ],
        "stalled",
        [],
        "",
    ),
    "copy_of_the_default_group": (
        [x for r in range(3) for x in timeout(r, group=(1, ""), count=4 + r // 2, version="2.3")],
        "argument_mismatch",
        [2],
        "suspect",
    ),
    "one_line_of_a_timeout": (timeout(6), "stalled", [], "rank with no timeout.*saving"),
    "victim_of_a_senseless_size": (
        traceback(1, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB"),
        "argument_mismatch",
        [],
        "another collective",
    ),
    "exception_without_its_first_line": (
        ["[w0|0]:ncclInternalError: Internal check failed.\n[w0|0]:Last error:\n[w0|0]:No moon\n"],
        "call_failed",
        [],
        "says: No moon",
    ),
    "trail_without_its_warning": (
        info(1, "init.cc:9 -> 3") + info(1, "group.cc:7 -> 3 [Async thread]"),
        "call_failed",
        [],
        "process 501",
    ),
    "last_word_of_a_shell": (
        [*start(2), " 7%|#  | 7/99 [00:07]Killed\n"],
        "rank_absent",
        [],
        "SIGKILL",
    ),
    "mpich": (
        ["=   PID 502 RUNNING AT ant1\n=   EXIT CODE: 11\n"],
        "rank_absent",
        [],
        "process 502 on ant1.*SIGSEGV",
    ),
    "address_of_a_container": (
        warning(0, "socketStartConnect: Connect to 172.17.0.3<4242> failed : Connection refused"),
        "call_failed",
        [],
        "--network=host",
    ),
    "gpu_lost_with_no_xid": (
        ["[ 7.1] NVRM: The NVIDIA GPU 0000:3b:00.0\n  NVRM: fallen off the bus and is not\n"],
        "hardware_fault",
        [],
        "0000:3b:00",
    ),
    "only_the_sequel_of_an_xid": (
        ["NVRM: Xid (PCI:0000:3b:00): 45, pid=7, name=python3, Ch 01 caused by previous Xid 74\n"],
        "call_failed",
        [],
        "Xid 74.*NVLink",
    ),
    "victim_in_a_library": (
        traceback(1, "RuntimeError: it broke", "/usr/lib/horovod/torch/mpi_ops.py"),
        "rank_absent",
        [],
        "may be a victim",
    ),
    "victim_that_crashes_as_it_is_stopped": (
        traceback(1, "KeyError: 3") + torchrun({1: 1, 0: STOPPED})[:1] + torchrun({1: 1, 0: -11}),
        "rank_absent",
        [1],
        "KeyError",
    ),
    "victim_that_crashes_on_a_lost_peer": (
        traceback(1, "KeyError: 3") + traceback(0, LOST_PEER) + torchrun({0: -11, 1: 1}),
        "rank_absent",
        [1],
        "KeyError",
    ),
    "victim_whose_gpu_faults": (
        traceback(1, "KeyError: 3")
        + traceback(0, "RuntimeError: CUDA error: unspecified launch failure"),
        "rank_absent",
        [1],
        "KeyError",
    ),
    "victim_that_raises_after_the_timeout": (
        timeouts([0, 1, 2]) + traceback(3, "EOFError: no input", "/torch/distributed/c10d.py"),
        "rank_absent",
        [],
        "no timeout of rank 3",
    ),
    "logs_of_hosts_end_to_end": (
        timeouts([0, 1, 2]) + traceback(3, "KeyError: 3"),
        "rank_absent",
        [3],
        "(?s)suspect.*may follow",
    ),
    "own_error_after_a_lost_connection": (
        start(4)
        + warning(2, "Net : Connection closed by remote peer 192.0.2.11<9>")
        + warning(2, "Cuda failure 'out of memory'"),
        "call_failed",
        [2],
        "ran out of memory",
    ),
    "nvls": (
        ["ant0:500:500 [0] transport/nvls.cc:9 NCCL WARN Cuda failure 1 'invalid argument'\n"],
        "call_failed",
        [],
        "fabricmanager",
    ),
    "cuda_error_with_no_words": (
        ["ant0: Test NCCL failure common.cu:9 'unhandled cuda error'\n"],
        "call_failed",
        [],
        "memory left",
    ),
    "local_rank_in_the_prefix": (
        [
            f"[rank1]:{line}"
            for line in traceback(9, "RuntimeError: CUDA error: device-side assert triggered")
            + ["  what():  CUDA error: device-side assert triggered\n"]
        ],
        "call_failed",
        [9],
        "assertion",
    ),
    "topology": (
        info(0, "Using network IB")
        + warning(0, "Could not find real path of /sys/class/pci_bus/0000:0d")
        + info(0, "graph/xml.cc:9 -> 2"),
        "call_failed",
        [],
        "NCCL_TOPO_FILE",
    ),
    "stack_of_the_timeout": (
        [
            *timeout(0, count=8),
            opening(0, "2.8") + "Stack trace of the failed collective: \n",
            "#0 all_reduce from /usr/lib/site-packages/torch/distributed/c10d.py:3068\n",
            "#1 log_loss from /home/ann/train.py:113\n",
            *timeouts([1, 2]),
        ],
        "argument_mismatch",
        [0],
        "rank 0 .*train.py:113 in log_loss",
    ),
    "desync_report": (
        [
            *timeouts([0, 1], version="2.1"),
            " - [2] finished collective #76, but didn't join collective #77\n",
        ],
        "rank_absent",
        [2],
        "",
    ),
    "caught_and_logged": (
        [
            "[rank1]:W0412 08:00:00.1 7 torch/_dynamo/x.py:9] AssertionError: guard\n",
            *timeouts(range(3)),
        ],
        "stalled",
        [],
        "",
    ),
    "caught_and_printed": (
        [
            "[1,1]<stderr>:CUDA out of memory; halving the batch\n",
            *["step\n"] * 400,
            *timeouts(range(3)),
        ],
        "stalled",
        [],
        "",
    ),
    "caught_before_its_timeout": ([CAUGHT, *timeouts(range(3))], "stalled", [], ""),
    "caught_traceback_before_its_timeout": (
        [f"[1,1]<stderr>:{line}" for line in traceback(None, "OSError: busy")] + timeouts(range(3)),
        "stalled",
        [],
        "",
    ),
    "caught_before_anothers_exception": (
        [CAUGHT, *traceback(2, "KeyError: 7"), *torchrun({2: 1, 0: STOPPED, 1: STOPPED})],
        "rank_absent",
        [2],
        "KeyError",
    ),
    "caught_before_anothers_death": (
        [CAUGHT, *torchrun({2: -signal.SIGKILL, 0: STOPPED, 1: STOPPED})],
        "rank_absent",
        [2],
        "SIGKILL",
    ),
    "caught_before_it_lost_a_peer": (
        [CAUGHT, *traceback(1, LOST_PEER), *torchrun({2: -signal.SIGKILL, 1: 1, 0: STOPPED})],
        "rank_absent",
        [2],
        "SIGKILL",
    ),
    "caught_and_given_up_on": (
        [CAUGHT, *torchrun({1: 1, 0: STOPPED, 2: STOPPED})],
        "call_failed",
        [1],
        "out of memory",
    ),
    "nccl2": (
        [
            "[rank3]:[E412 08:15:02.1 WorkNCCL.cpp:128] [TC][rank=1][name=tp:4] Operation "
            "timed out after 600100 ms\n"
        ],
        "stalled",
        [],
        "rank 3 timed out",
    ),
    "exception_then_timeouts": (
        traceback(2, "KeyError: 'label'") + timeouts([0, 1, 3]) + torchrun({0: -6}),
        "rank_absent",
        [2],
        r"(?s)raised KeyError.*train.py:41.*'label'",
    ),
    "chained": (
        traceback(1, CHAINED) + traceback(1, "data.BadSample: 17"),
        "rank_absent",
        [1],
        "raised data.BadSample",
    ),
    "traceback_with_no_rank": (
        traceback(None, "OSError: disk") + torchrun({1: 1, 0: STOPPED}),
        "rank_absent",
        [1],
        "raised OSError",
    ),
    "root_cause_is_a_victim": (
        traceback(0, LOST_PEER) + torchrun({0: 1, 1: STOPPED}) + torchrun({1: -11}, "ant2", 2),
        "rank_absent",
        [3],
        "SIGSEGV",
    ),
    "only_a_victim": (
        traceback(0, LOST_PEER) + torchrun({0: 1, 1: STOPPED}),
        "call_failed",
        [],
        "peer is ant1",
    ),
    "only_an_abort": (torchrun({1: -6, 0: STOPPED}), "rank_absent", [], "may be a victim"),
    "killed": (
        start(4) + torchrun({1: -9, 0: STOPPED}, "ant1", 2),
        "rank_absent",
        [3],
        "(?s)SIGKILL.*memory",
    ),
    "two_killed": (
        torchrun({1: -9, 2: -9, 0: STOPPED, 3: STOPPED}),
        "rank_absent",
        [1, 2],
        "SIGKILL",
    ),
    "gpu_memory": (
        traceback(1, "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB")
        + timeouts([0, 2]),
        "call_failed",
        [1],
        "ran out of memory",
    ),
    "ecc": (
        start(4) + warning(3, "Cuda failure 'uncorrectable ECC error encountered'"),
        "call_failed",
        [3],
        "hardware",
    ),
    "slurm_out_of_memory": (
        [
            "slurmstepd: error: Detected 1 oom_kill event in StepId=71.0.\n",
            "srun: error: ant1: task 2: Out Of Memory\n",
            "srun: Terminating StepId=71.0\n",
            CANCELLED.format(""),
            "srun: error: ant0: tasks 0-1: Killed\n",
        ],
        "rank_absent",
        [2],
        "ran out of memory",
    ),
    "slurm_time_limit": (
        start(4)
        + [CANCELLED.format(" DUE TO TIME LIMIT"), "srun: error: ant0: task 1: Killed\n"]
        + traceback(2, LOST_PEER),
        "rank_absent",
        [],
        "time limit",
    ),
    "slurm_node": (
        ["srun: error: Node failure on ant7\n", *traceback(0, LOST_PEER)],
        "rank_absent",
        [],
        "ant7",
    ),
    "slurm_tasks_are_launchers": (
        [*torchrun({0: -6}), "srun: error: ant1: task 1: Killed\n"],
        "rank_absent",
        [],
        "",
    ),
    "mpirun": (
        [
            "prterun noticed that process rank 5 with PID 505 on node ant2 exited on\n",
            "signal 11 (Segmentation fault).\n",
        ],
        "rank_absent",
        [5],
        "SIGSEGV",
    ),
    "shm": (
        start(4, False)
        + warning(2, "Error while creating shared memory segment /dev/shm/nccl-a (size 9)"),
        "call_failed",
        [2],
        "(?s)CommInitRank.*/dev/shm is full.*ant1.*--shm-size",
    ),
    "one_gpu": (
        traceback(
            1,
            "torch.distributed.DistBackendError: NCCL error in: a.cpp:7, invalid usage\n"
            "Last error:\nDuplicate GPU detected : rank 1 and rank 0 both on CUDA device 3b000",
        ),
        "call_failed",
        [],
        "ranks 0-1 share a GPU",
    ),
    "bridge": (
        start(4, False, interfaces={"ant0": "virbr0:192.168.122.1"})
        + warning(2, "Failed to open libibverbs.so[.1]")
        + warning(2, "socketPollConnect: connect to 192.168.122.1<4242> returned No route to host"),
        "call_failed",
        [],
        "(?s)ant0.*virbr0.*NCCL_SOCKET_IFNAME",
    ),
    "no_route": (
        start(4, False) + warning(0, "Net : Connect to 192.0.2.11<4242> failed : No route to host"),
        "call_failed",
        [],
        "(?s)peer is ant1.*firewall",
    ),
    "locked_memory": (
        start(2, False) + warning(1, "Call to ibv_reg_mr failed"),
        "call_failed",
        [1],
        "ulimit -l",
    ),
    "old_driver": (
        warning(3, "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'"),
        "call_failed",
        [],
        "process 503 on ant1.*driver is older",
    ),
    "unknown_warning": (
        start(2, False) + warning(1, "The moon is wrong"),
        "call_failed",
        [],
        "(?s)rank 1 +ant0.*The moon is wrong",
    ),
    "never_joins": (start(4, False, [0, 1, 3]), "init_incomplete", [2], ""),
    "half_never_join": (start(4, False, [0, 1]), "init_incomplete", [], "ranks 2-3"),
    "all_met_in_old_nccl": (
        start(4, False, [0, 1, 3], version="2.21.5"),
        "init_incomplete",
        [],
        "",
    ),
    "store": (
        [
            "torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. "
            "1/2 clients joined.\n"
        ],
        "init_incomplete",
        [],
        "1/2",
    ),
    "shared_host": (
        start(8)
        + [x for rank in (0, 2, 6) for x in warning(rank, RETRIES.format(12))]
        + warning(4, RETRIES.format(10))
        + timeouts([1, 3]),
        "call_failed",
        [],
        "ant2 is in 3 of the 3",
    ),
    "error_after_many_warnings": (
        start(4)
        + warning(0, "NET/IB : Got async event : port active") * 50
        + warning(0, RETRIES.format(11)),
        "call_failed",
        [],
        "peer is ant1",
    ),
    "sizes_differ": (
        start(4)
        + warning(
            2, "NET/IB : peer 192.0.2.10<9> collective mismatch error, local size 8 remote size 4"
        ),
        "argument_mismatch",
        [],
        "rank 2.*ant0",
    ),
    "xid": (
        ["Apr 12 08:15:01 ant3 kernel: NVRM: Xid (PCI:0000:3b:00): 79, pid=1\n"],
        "hardware_fault",
        [],
        "0000:3b:00.* of ant3",
    ),
    "xid_and_timeouts": (
        [
            *start(4),
            *timeouts(range(4)),
            "[ 77.1] NVRM: Xid (PCI:0000:3c:00): 48, pid=503, name=python3, DBE\n",
        ],
        "hardware_fault",
        [3],
        "Xid 48",
    ),
    "ras_behind": (
        ras(
            warnings=ras_counts(
                "  6 ranks have launched up to operation 9\n",
                "  2 ranks have launched up to operation 8\n",
                ras_rank(3),
                ras_rank(6),
            )
        ),
        "rank_absent",
        [3, 6],
        "AllGather",
    ),
    "ras_ahead": (
        ras(
            warnings=ras_counts(
                "  7 ranks have launched up to operation 8\n",
                ras_rank(5, "has launched up to operation 9 "),
            )
        ),
        "rank_absent",
        [],
        "",
    ),
    "ras_dead": (
        ras(
            "#0-0 (00000000000feed0) INCOMPLETE\n  Missing communicator data from 1 rank\n"
            + ras_rank(4)
        ),
        "rank_absent",
        [4],
        "does not answer",
    ),
}
