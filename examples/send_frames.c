/* Publishes int16 frames from standard input as a scanner would: row after row, all elements of one sample
 * side by side, little-endian.
 *
 *   cc -o send_frames send_frames.c -lzmq
 *   ./send_frames SAMPLES ELEMENTS [ENDPOINT [ANGLE_RAD ...]] < frames.bin
 *
 * With angles, a frame holds one transmit for each, one after the other. Every tenth frame then goes out whole,
 * as an audit, and of the others only the least steered transmit.
 */
#define _POSIX_C_SOURCE 200809L
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <zmq.h>

/* Text, since printf would write a decimal comma in some locales. */
#define ACQUISITION "\"sampling_frequency_hz\": 20.832e6, \"center_frequency_hz\": 5.208e6, \"pitch_m\": 0.3e-3"
#define FRAMES_PER_AUDIT 10
#define MOST_ANGLES 256

/* Call this from the scanner's own loop. ZeroMQ copies the samples, and does not wait for the daemon.
 * More than one transmit makes an audit, of at most MOST_ANGLES. */
static int send_frame(void *socket, long long frame_id, const int16_t *rf, size_t samples, size_t elements,
                      const double *angles_rad, size_t transmits) {
    /* Whole nanoradians, which need no decimal point. */
    char angles[24 * MOST_ANGLES], *end = angles, first_axis[24] = "";
    for (size_t n = 0; n < transmits; n++) end += sprintf(end, "%s%.0fe-9", n ? "," : "", angles_rad[n] * 1e9);
    int is_audit = transmits > 1;
    if (is_audit) sprintf(first_axis, "%zu, ", transmits);

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char header[512 + sizeof angles];
    int length = snprintf(header, sizeof header,
                          "{\"version\": 1, \"frame_id\": %lld, \"timestamp_ns\": %lld, \"shape\": [%s%zu, %zu],"
                          " \"dtype\": \"int16\", \"source\": \"my-scanner\","
                          " \"acquisition\": {" ACQUISITION ", \"angle_rad\": %s%s%s}}",
                          frame_id, now.tv_sec * 1000000000LL + now.tv_nsec, first_axis, samples, elements,
                          is_audit ? "[" : "", angles, is_audit ? "]" : "");
    if (zmq_send(socket, "rf", 2, ZMQ_SNDMORE) < 0 || zmq_send(socket, header, length, ZMQ_SNDMORE) < 0) return -1;
    return zmq_send(socket, rf, transmits * samples * elements * sizeof *rf, 0) < 0 ? -1 : 0;
}

static void check(int result, const char *step) {
    if (result >= 0) return;
    fprintf(stderr, "%s: %s\n", step, zmq_strerror(zmq_errno()));
    exit(1);
}

int main(int argc, char **argv) {
    int samples = argc > 2 ? atoi(argv[1]) : 0, elements = argc > 2 ? atoi(argv[2]) : 0;
    size_t count = (size_t)samples * elements;
    size_t transmits = argc > 4 ? argc - 4 : 1, least = 0;
    double angles_rad[MOST_ANGLES] = {0};
    int is_valid = samples > 0 && elements > 0 && transmits <= MOST_ANGLES;
    for (int n = 0; is_valid && n < argc - 4; n++) {
        char *rest;
        double angle = angles_rad[n] = strtod(argv[4 + n], &rest);
        is_valid = rest != argv[4 + n] && !*rest && angle * angle < 1;
        if (angle * angle < angles_rad[least] * angles_rad[least]) least = n;
    }
    int16_t *rf = is_valid ? calloc(transmits * count, sizeof *rf) : NULL;
    if (!rf) {
        fprintf(stderr, "usage: %s SAMPLES ELEMENTS [ENDPOINT [ANGLE_RAD ...]] < frames.bin\n", argv[0]);
        return 2;
    }

    void *context = zmq_ctx_new(), *socket = zmq_socket(context, ZMQ_XPUB);
    int linger_ms = 5000;
    char subscription[8];
    check(zmq_setsockopt(socket, ZMQ_LINGER, &linger_ms, sizeof linger_ms), "linger");
    check(zmq_bind(socket, argc > 3 ? argv[3] : "tcp://127.0.0.1:5555"), "bind");
    /* Frames sent before the daemon has subscribed would be lost. */
    check(zmq_recv(socket, subscription, sizeof subscription, 0), "wait for the daemon");

    for (long long frame_id = 0; fread(rf, count * sizeof *rf, transmits, stdin) == transmits; frame_id++) {
        int is_audit = frame_id % FRAMES_PER_AUDIT == 0;
        size_t first = is_audit ? 0 : least, sent = is_audit ? transmits : 1;
        check(send_frame(socket, frame_id, rf + first * count, samples, elements, angles_rad + first, sent), "send");
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    }
    zmq_close(socket);
    zmq_ctx_term(context);
    free(rf);
    return 0;
}
