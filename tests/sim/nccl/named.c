// NCCL_COMM_ID. Its value only names an abstract Unix socket, which vanishes with its process.
#include "tests/sim/nccl/comm.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { RETRY_MS = 10 };

static bool hand_out(ncclComm_t comm, int server, const struct sockaddr_un *address,
                     struct ticket *ticket)
{
    if (bind(server, address, sizeof *address) || listen(server, RANKS_MAX) || !ticket_new(ticket))
        return false;
    for (int served = 1; served < comm->size && !comm->stopping;) {
        struct pollfd knock = {.fd = server, .events = POLLIN};
        int client = poll(&knock, 1, RETRY_MS) > 0 ? accept4(server, NULL, NULL, SOCK_CLOEXEC) : -1;
        if (client >= 0) {
            served += send(client, ticket, sizeof *ticket, MSG_NOSIGNAL) > 0;
            close(client);
        }
    }
    return true;
}

static bool ask(ncclComm_t comm, int client, const struct sockaddr_un *address,
                struct ticket *ticket)
{
    while (connect(client, address, sizeof *address) != 0 && !comm->stopping)
        poll(NULL, 0, RETRY_MS);
    return recv(client, ticket, sizeof *ticket, MSG_WAITALL) == sizeof *ticket;
}

bool ticket_by_name(ncclComm_t comm, const char *name, struct ticket *ticket)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    g_snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "simulated nccl %s", name);
    int end = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (end < 0)
        return false;
    bool known = (comm->rank == 0 ? hand_out : ask)(comm, end, &address, ticket);
    close(end);
    return known;
}
