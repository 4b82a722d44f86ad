// Preloaded into a server, this takes the time that it spent frozen off its clocks.
//
// The file that STILL_CLOCK names holds that time in nanoseconds. It grows only during a freeze.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000

static const volatile int64_t *lost;
static int (*real_clock_gettime)(clockid_t, struct timespec *);
static long (*real_syscall)(long, ...);

__attribute__((constructor)) static void begin(void) {
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    real_syscall = dlsym(RTLD_NEXT, "syscall");
    const char *path = getenv("STILL_CLOCK");
    int file = path ? open(path, O_RDONLY) : -1;
    lost = mmap(NULL, sizeof *lost, PROT_READ, MAP_SHARED, file, 0);
    if (lost == MAP_FAILED) abort();
    close(file);
}

static struct timespec plus(struct timespec time, int64_t nanoseconds) {
    int64_t rest = time.tv_nsec + nanoseconds % SECOND + SECOND;
    return (struct timespec){time.tv_sec + nanoseconds / SECOND + rest / SECOND - 1, rest % SECOND};
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    // Processor time stands still by itself.
    if (clock < 0 || clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID)
        return real_clock_gettime(clock, time);
    int64_t before;
    do {
        before = *lost;
        if (real_clock_gettime(clock, time) != 0) return -1;
    } while (before != *lost);
    *time = plus(*time, -before);
    return 0;
}

// Rust's timed waits give the kernel a deadline, which must be by the kernel's clock.
long syscall(long number, ...) {
    long arg[6];
    va_list list;
    va_start(list, number);
    for (int at = 0; at < 6; at++) arg[at] = va_arg(list, long);
    va_end(list);
    if (number != SYS_futex || (arg[1] & FUTEX_CMD_MASK) != FUTEX_WAIT_BITSET || !arg[3])
        return real_syscall(number, arg[0], arg[1], arg[2], arg[3], arg[4], arg[5]);
    for (;;) {
        int64_t before = *lost;
        struct timespec deadline = plus(*(const struct timespec *)arg[3], before);
        long result = real_syscall(number, arg[0], arg[1], arg[2], &deadline, arg[4], arg[5]);
        if (result != -1 || errno != ETIMEDOUT || before == *lost) return result;
    }
}
