// softnic runs a command, and its descendants, with two mlx5 devices on one
// InfiniBand subnet, under the unmodified libibverbs and libmlx5:
//
//   softnic ibv_devinfo
//
// It fails if the command does, or if any process broke the rules of the rings.
// It expects preload.so in its own directory.
#include "nic.h"

#include <err.h>
#include <errno.h>
#include <ftw.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { DEVICES = 2 };

struct contexts contexts;
static char dir[] = "/tmp/softnic.XXXXXX";
static int epoll;

uint64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}

// Writes a file of the fake sysfs. A %d in its name or text is the device's index.
static void put(const char *name, const char *text, int index) {
    char path[PATH_MAX];
    int prefix = sprintf(path, "%s/class/", dir);
    sprintf(path + prefix, name, index);
    for (char *slash = path + strlen(dir); (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(path, 0755);
        *slash = '/';
    }
    FILE *f = fopen(path, "w");
    if (!f || fprintf(f, text, index) < 0 || fclose(f))
        err(1, "%s", path);
}

static void make_sysfs(void) {
    const char *connectx5 = "pci:v000015B3d00001017sv000015B3sd00000007bc02sc07i00\n";
    put("infiniband_verbs/abi_version", "6\n", 0);
    for (int i = 0; i < DEVICES; i++) {
        put("infiniband/mlx5_%d/node_type", "1: CA\n", i);
        put("infiniband/mlx5_%d/node_guid", "0002:c903:0000:001%d\n", i);
        put("infiniband/mlx5_%d/device/modalias", connectx5, i);
        put("infiniband/mlx5_%d/ports/1/gids/0", "fe80:0000:0000:0000:0002:c903:0000:001%d\n", i);
        put("infiniband/mlx5_%d/ports/1/pkeys/0", "0xffff\n", i);
        put("infiniband_verbs/uverbs%d/abi_version", "1\n", i);
        put("infiniband_verbs/uverbs%d/dev", "1:3\n", i); // that of /dev/null
        put("infiniband_verbs/uverbs%d/ibdev", "mlx5_%d\n", i);
        put("infiniband_verbs/uverbs%d/device/modalias", connectx5, i);
    }
}

static int remove_one(const char *path, const struct stat *, int, struct FTW *) { return remove(path); }
static void remove_dir(void) { nftw(dir, remove_one, 16, FTW_DEPTH | FTW_PHYS); }

enum role { CHILD, DEVICE_LISTENER, CONTROL_LISTENER, DEVICE, CONTROL };

static void watch(int fd, enum role role) {
    if (fd < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.u64 = (uint64_t)role << 32 | fd}}))
        err(1, "watch a descriptor");
}

static int listen_on(const char *name) {
    struct sockaddr_un address = {AF_UNIX, ""};
    sprintf(address.sun_path, "%s/%s", dir, name);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (bind(fd, (void *)&address, sizeof address) || listen(fd, SOMAXCONN))
        err(1, "%s", address.sun_path);
    return fd;
}

static pid_t start(char **command) {
    char *self = realpath("/proc/self/exe", NULL), *preload;
    if (!self || asprintf(&preload, "%s/preload.so", dirname(self)) < 0)
        err(1, "find preload.so");
    pid_t child = fork();
    if (child < 0)
        err(1, "fork");
    if (child)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("LD_PRELOAD", preload, 1);
    setenv("SYSFS_PATH", dir, 1);
    setenv(SOFTNIC_DIR, dir, 1);
    execvp(command[0], command);
    warn("%s", command[0]);
    _exit(127);
}

static int open_context(int socket, int index, const int *fds) {
    char *registers = mmap(NULL, REGISTER_PAGES * getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, fds[LINK_REGISTERS], 0);
    if (registers == MAP_FAILED)
        return errno;
    struct context *c = calloc(1, sizeof *c);
    *c = (struct context){.socket = socket,
                          .lid = index + 1,
                          .memory = dup(fds[LINK_MEMORY]),
                          .events = reopen_events(fds[LINK_EVENTS]),
                          .registers = registers};
    LIST_INSERT_HEAD(&contexts, c, link);
    return 0;
}

static void close_context(struct context *c) {
    while (!LIST_EMPTY(&c->objects)) // newest first, so each goes before what it uses
        destroy_object(LIST_FIRST(&c->objects));
    munmap(c->registers, REGISTER_PAGES * getpagesize());
    close(c->memory);
    close(c->events);
    LIST_REMOVE(c, link);
    free(c);
}

// Returns false once the process has closed the device, or died.
static bool serve_device(int socket) {
    struct context *c;
    LIST_FOREACH(c, &contexts, link)
        if (c->socket == socket)
            break;
    uint64_t message[MAX_COMMAND / 8] = {0};
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(LINK_FDS * sizeof(int))];
    struct msghdr m = {.msg_iov = &(struct iovec){message, sizeof message}, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    if (recvmsg(socket, &m, 0) <= 0) {
        if (c)
            close_context(c);
        return false;
    }
    int fds[LINK_FDS] = {-1, -1, -1};
    if (m.msg_controllen)
        memcpy(fds, CMSG_DATA(CMSG_FIRSTHDR(&m)), CMSG_FIRSTHDR(&m)->cmsg_len - CMSG_LEN(0));
    int answer = c ? run_command(c, message, fds[0]) : open_context(socket, (int)message[0], fds);
    for (int i = 0; i < LINK_FDS && fds[i] >= 0; i++)
        close(fds[i]);
    send(socket, &answer, sizeof answer, MSG_NOSIGNAL);
    return true;
}

// A store to a register wakes nobody, so the NIC naps: the longer it has been idle, the longer.
static struct timespec nap(uint64_t idle) {
    enum { SHORTEST = 15000, LONGEST = 2000000 };
    return (struct timespec){.tv_nsec = paused ? LONGEST : MIN(SHORTEST + idle / 8, LONGEST)};
}

// Serves until the child has ended.
static void serve(void) {
    for (uint64_t active = now();;) {
        bool worked = !paused && run_rings();
        if (worked)
            active = now();
        struct timespec timeout = worked ? (struct timespec){0} : nap(now() - active);
        struct epoll_event event;
        if (epoll_pwait2(epoll, &event, 1, &timeout, NULL) < 1)
            continue;
        // A device sees a doorbell before any command that follows it.
        if (!paused)
            run_rings();
        active = now();
        int fd = (uint32_t)event.data.u64;
        enum role role = event.data.u64 >> 32;
        if (role == CHILD)
            return;
        if (role == DEVICE_LISTENER || role == CONTROL_LISTENER)
            watch(accept(fd, NULL, NULL), role == DEVICE_LISTENER ? DEVICE : CONTROL);
        else if (!(role == DEVICE ? serve_device(fd) : serve_control(fd)))
            close(fd);
    }
}

int main(int argc, char **argv) {
    if (argc < 2)
        errx(2, "usage: softnic COMMAND [ARGUMENT]...");
    if (!mkdtemp(dir))
        err(1, "%s", dir);
    atexit(remove_dir);
    make_sysfs();
    epoll = epoll_create1(EPOLL_CLOEXEC);
    watch(listen_on(DEVICE_SOCKET), DEVICE_LISTENER);
    watch(listen_on(CONTROL_SOCKET), CONTROL_LISTENER);
    pid_t child = start(argv + 1);
    watch(syscall(SYS_pidfd_open, child, 0), CHILD);
    signal(SIGINT, SIG_IGN); // the child gets it too, and its end is ours
    prctl(PR_SET_TIMERSLACK, 1);
    serve();

    int status;
    waitpid(child, &status, 0);
    bool violated = report_violations();
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status) ?: violated;
}
