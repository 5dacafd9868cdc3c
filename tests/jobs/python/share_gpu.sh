#!/bin/sh
# Runs one rank of a job on the first GPU. NCCL accepts that if each rank claims another host.
export LOCAL_RANK=0 NCCL_HOSTID="host${RANK:-$OMPI_COMM_WORLD_RANK}"
exec "$@"
