// What tests can ask of the NIC, in one line of text on the control socket.
// Each request gets one answer, which starts with "ok".
//
//   fail OPCODE SYNDROME VENDOR TIMES
//               the next entries with that opcode fail so; with syndrome 0 they
//               succeed, but move no data
//   pause       execute nothing until "run" or "step"
//   step        execute all that can be executed, then pause
//   run         the same, and go on
//   violations  list and forgive what software has done wrong
#include "nic.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

bool paused;

static struct fault fault;
static int faults_left;
static char violations[4096];

bool take_fault(uint8_t opcode, struct fault *taken) {
    if (!faults_left || fault.opcode != opcode)
        return false;
    faults_left--;
    *taken = fault;
    return true;
}

// A device may scatter a small payload or not, so software sees both.
bool chooses_scatter(void) { return random() % 4; }

void violation(const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    size_t used = strlen(violations);
    if (!strstr(violations, text))
        snprintf(violations + used, sizeof violations - used, "\nsoftnic: %s", text);
}

bool report_violations(void) {
    if (*violations)
        fprintf(stderr, "%s\n", violations + 1);
    return *violations;
}

// Returns false once the client has left.
bool serve_control(int socket) {
    char request[128] = "", answer[sizeof violations + 2] = "ok";
    if (recv(socket, request, sizeof request - 1, 0) <= 0)
        return false;
    if (!strcmp(request, "pause")) {
        paused = true;
    } else if (!strcmp(request, "step") || !strcmp(request, "run")) {
        paused = !strcmp(request, "step");
        while (run_rings())
            ;
    } else if (!strcmp(request, "violations")) {
        strcat(answer, violations);
        *violations = 0;
    } else if (sscanf(request, "fail %d %d %d %d", &fault.opcode, &fault.syndrome, &fault.vendor, &faults_left) != 4) {
        strcpy(answer, "unknown request");
    }
    return send(socket, answer, strlen(answer), MSG_NOSIGNAL) > 0;
}
