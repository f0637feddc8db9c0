// Emulates the kernel under libibverbs: preloaded into a program, it
// forwards the commands written to /dev/infiniband/uverbsN to the NIC's process.
// It has no part in the data path.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/netlink.h>
#include <pthread.h>
#include <rdma/mlx5-abi.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "link.h"

#define DEVICE_PREFIX "/dev/infiniband/uverbs"

struct device {
    pthread_mutex_t lock;
    int nic, registers, events;
};

// By descriptor.
enum { MAX_FDS = 1 << 16 };
static struct device *_Atomic devices[MAX_FDS];

static struct device *device_of(int fd) { return fd >= 0 && fd < MAX_FDS ? devices[fd] : NULL; }

static int is_device(const char *path) { return !strncmp(path, DEVICE_PREFIX, strlen(DEVICE_PREFIX)); }

// Returns a pipe as one descriptor, which never reads end-of-file.
static int event_file(void) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -1;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    close(ends[0]);
    close(ends[1]);
    return fd;
}

// Returns the NIC's answer, an errno.
static int ask(struct device *d, const void *message, size_t length, const int *fds, int count) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(LINK_FDS * sizeof(int))] = {0};
    struct msghdr m = {.msg_iov = &(struct iovec){(void *)message, length}, .msg_iovlen = 1};
    if (count) {
        m.msg_control = control;
        m.msg_controllen = CMSG_SPACE(count * sizeof(int));
        struct cmsghdr *c = CMSG_FIRSTHDR(&m);
        *c = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(c), fds, count * sizeof(int));
    }
    int answer;
    pthread_mutex_lock(&d->lock);
    if (TEMP_FAILURE_RETRY(sendmsg(d->nic, &m, MSG_NOSIGNAL)) < 0 ||
        TEMP_FAILURE_RETRY(recv(d->nic, &answer, sizeof answer, 0)) != sizeof answer)
        answer = EIO;
    pthread_mutex_unlock(&d->lock);
    return answer;
}

static void free_device(struct device *d) {
    close(d->nic);
    close(d->registers);
    close(d->events);
    free(d);
}

static int open_device(int index) {
    struct device *d = calloc(1, sizeof *d);
    if (!d)
        return -1;
    d->nic = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    d->registers = memfd_create("softnic-registers", MFD_CLOEXEC);
    d->events = event_file();
    // libibverbs requires a character device.
    int fd = open("/dev/null", O_RDWR | O_CLOEXEC), memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
    struct sockaddr_un address = {AF_UNIX, ""};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/" DEVICE_SOCKET, getenv(SOFTNIC_DIR));

    int failure;
    if (d->nic < 0 || d->registers < 0 || d->events < 0 || memory < 0 || fd < 0 || fd >= MAX_FDS)
        failure = EMFILE;
    else if (ftruncate(d->registers, REGISTER_PAGES * getpagesize()) ||
             TEMP_FAILURE_RETRY(connect(d->nic, (void *)&address, sizeof address)))
        failure = errno;
    else
        failure = ask(d, &index, sizeof index, (int[]){memory, d->registers, d->events}, LINK_FDS);
    close(memory);
    if (failure) {
        close(fd);
        free_device(d);
        errno = failure;
        return -1;
    }
    devices[fd] = d;
    return fd;
}

// Faults the pages in, as pinning does, and so refuses what the kernel would.
static int touch_pages(const struct ib_uverbs_reg_mr *c) {
    uint64_t skipped = c->start % getpagesize();
    int advice = c->access_flags & IBV_ACCESS_LOCAL_WRITE ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    return TEMP_FAILURE_RETRY(madvise((void *)(c->start - skipped), c->length + skipped, advice)) ? EFAULT : 0;
}

// Does the part of a command that concerns this process's descriptors and pages.
static int command(struct device *d, const struct ib_uverbs_cmd_hdr *header, size_t length) {
    const void *body = header + 1;
    switch (header->command) {
    case IB_USER_VERBS_CMD_GET_CONTEXT: {
        struct ib_uverbs_get_context_resp *r = (void *)((const struct ib_uverbs_get_context *)body)->response;
        int failure = ask(d, header, length, NULL, 0);
        if (!failure) {
            r->async_fd = d->events;
            d->events = -1;
        }
        return failure;
    }
    case IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL: {
        struct ib_uverbs_create_comp_channel_resp *r = (void *)((const struct ib_uverbs_create_comp_channel *)body)->response;
        int fd = event_file();
        r->fd = fd;
        return fd < 0 ? EMFILE : 0;
    }
    case IB_USER_VERBS_CMD_CREATE_CQ: {
        int channel = ((const struct ib_uverbs_create_cq *)body)->comp_channel;
        return ask(d, header, length, &channel, channel >= 0);
    }
    case IB_USER_VERBS_CMD_REG_MR:
        return touch_pages(body) ?: ask(d, header, length, NULL, 0);
    }
    return ask(d, header, length, NULL, 0);
}

// Without RDMA netlink, libibverbs looks for devices under SYSFS_PATH.
int socket(int domain, int type, int protocol) {
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    return syscall(SYS_socket, domain, type, protocol);
}

int stat(const char *path, struct stat *s) { return fstatat(AT_FDCWD, is_device(path) ? "/dev/null" : path, s, 0); }

int open(const char *path, int flags, ...) {
    if (is_device(path))
        return open_device(atoi(path + strlen(DEVICE_PREFIX)));
    va_list rest;
    va_start(rest, flags);
    mode_t mode = __OPEN_NEEDS_MODE(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return openat(AT_FDCWD, path, flags, mode);
}

int close(int fd) {
    struct device *d = device_of(fd);
    if (d) {
        devices[fd] = NULL;
        free_device(d);
    }
    return syscall(SYS_close, fd);
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
    struct device *d = device_of(fd);
    if (d) {
        // The offset, in pages, is a command and an index of eight bits each.
        off_t page = offset / getpagesize();
        fd = d->registers;
        offset = ((page & 0xff) + (page >> 8 == MLX5_IB_MMAP_ALLOC_WC ? STATIC_PAGES : 0)) * getpagesize();
    }
    return (void *)syscall(SYS_mmap, address, length, protection, flags, fd, offset);
}

// On a device without ioctls, libibverbs writes its commands.
int ioctl(int fd, unsigned long request, ...) {
    if (device_of(fd)) {
        errno = ENOTTY;
        return -1;
    }
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return syscall(SYS_ioctl, fd, request, argument);
}

ssize_t write(int fd, const void *data, size_t length) {
    struct device *d = device_of(fd);
    if (!d)
        return syscall(SYS_write, fd, data, length);
    int failure = command(d, data, length);
    if (failure)
        errno = failure;
    return failure ? -1 : (ssize_t)length;
}
