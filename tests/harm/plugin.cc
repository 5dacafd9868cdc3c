// C++ that a C program loads late, as Python does.
#include <stdexcept>

namespace
{
struct Guard {
    void (*work)();
    ~Guard()
    {
        work();
    }
};
} // namespace

extern "C" int throw_and_catch(void (*work)())
{
    try {
        Guard guard{work};
        work();
        throw std::runtime_error("7");
    } catch (const std::exception &error) {
        return error.what()[0] - '0';
    }
}
