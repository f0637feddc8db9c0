// What the preloaded library and the NIC agree on.
//
// Each open device is one SOCK_SEQPACKET connection. Its first message is the
// device's index, with the descriptors below. Each later one is a verbs command
// as libibverbs would write it to the kernel, and is answered by an errno.
#pragma once

// Names the directory that holds the NIC's two sockets.
#define SOFTNIC_DIR "SOFTNIC_DIR"
#define DEVICE_SOCKET "device"
#define CONTROL_SOCKET "control"

enum { LINK_MEMORY, LINK_REGISTERS, LINK_EVENTS, LINK_FDS };

enum {
    MAX_COMMAND = 512,
    // Pages of registers: those that every context has, then those of thread domains.
    STATIC_PAGES = 8,
    DYNAMIC_PAGES = 256,
    REGISTER_PAGES = STATIC_PAGES + DYNAMIC_PAGES,
};
