/* Publishes int16 frames from standard input as a scanner would: row after row, all elements of one sample
 * side by side, little-endian.
 *
 *   cc -o send_frames send_frames.c -lzmq
 *   ./send_frames SAMPLES ELEMENTS [ENDPOINT] < frames.bin
 */
#define _POSIX_C_SOURCE 200809L
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <zmq.h>

/* Text, since printf would write a decimal comma in some locales. */
#define ACQUISITION "{\"sampling_frequency_hz\": 20.832e6, \"center_frequency_hz\": 5.208e6, \"pitch_m\": 0.3e-3}"

/* Call this from the scanner's own loop. ZeroMQ copies the samples, and does not wait for the daemon. */
static int send_frame(void *socket, long long frame_id, const int16_t *rf, size_t samples, size_t elements) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    char header[512];
    int length = snprintf(header, sizeof header,
                          "{\"version\": 1, \"frame_id\": %lld, \"timestamp_ns\": %lld, \"shape\": [%zu, %zu],"
                          " \"dtype\": \"int16\", \"source\": \"my-scanner\", \"acquisition\": " ACQUISITION "}",
                          frame_id, now.tv_sec * 1000000000LL + now.tv_nsec, samples, elements);
    if (zmq_send(socket, "rf", 2, ZMQ_SNDMORE) < 0 || zmq_send(socket, header, length, ZMQ_SNDMORE) < 0) return -1;
    return zmq_send(socket, rf, samples * elements * sizeof *rf, 0) < 0 ? -1 : 0;
}

static void check(int result, const char *step) {
    if (result >= 0) return;
    fprintf(stderr, "%s: %s\n", step, zmq_strerror(zmq_errno()));
    exit(1);
}

int main(int argc, char **argv) {
    int samples = argc > 2 ? atoi(argv[1]) : 0, elements = argc > 2 ? atoi(argv[2]) : 0;
    size_t count = (size_t)samples * elements;
    int16_t *rf = samples > 0 && elements > 0 ? calloc(count, sizeof *rf) : NULL;
    if (!rf) {
        fprintf(stderr, "usage: %s SAMPLES ELEMENTS [ENDPOINT] < frames.bin\n", argv[0]);
        return 2;
    }

    void *context = zmq_ctx_new(), *socket = zmq_socket(context, ZMQ_XPUB);
    int linger_ms = 5000;
    char subscription[8];
    check(zmq_setsockopt(socket, ZMQ_LINGER, &linger_ms, sizeof linger_ms), "linger");
    check(zmq_bind(socket, argc > 3 ? argv[3] : "tcp://127.0.0.1:5555"), "bind");
    /* Frames sent before the daemon has subscribed would be lost. */
    check(zmq_recv(socket, subscription, sizeof subscription, 0), "wait for the daemon");

    for (long long frame_id = 0; fread(rf, sizeof *rf, count, stdin) == count; frame_id++) {
        check(send_frame(socket, frame_id, rf, samples, elements), "send");
        nanosleep(&(struct timespec){.tv_nsec = 100000000}, NULL);
    }
    zmq_close(socket);
    zmq_ctx_term(context);
    free(rf);
    return 0;
}
