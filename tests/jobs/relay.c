// Puts native frames of known lines under a callback.
#include <alloca.h>
#include <stddef.h>

void relay(int path, size_t padding, void (*callback)(void));

static void left(void (*callback)(void))
{
    callback();
}

static void right(void (*callback)(void))
{
    callback();
}

void relay(int path, size_t padding, void (*callback)(void))
{
    *(volatile char *)alloca(padding + 1) = 0;
    if (path)
        right(callback);
    else
        left(callback);
}
