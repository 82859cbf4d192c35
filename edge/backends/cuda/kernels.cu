// The front ends and the masks on the GPU. Each kernel mirrors a numba kernel, and takes the same tables.
// A thread makes one output and no thread waits for another, so results do not depend on scheduling.
// cuda_kernels.py defines the constants in capitals.

#define WINDOWS (1 + SUB_APERTURES)

__device__ inline unsigned thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

// masks.draw_mask, for all passes of one dropout.
extern "C" __global__ void draw_masks(const unsigned *keys, unsigned threshold, unsigned values, unsigned passes,
                                      unsigned char *masks) {
    unsigned position = thread_number();
    if (position >= values) return;
    for (unsigned pass = 0; pass < passes; pass++) {
        unsigned x = position * 0x9E3779B1u + keys[2 * pass];
        x = (x ^ (x >> 16)) * 0x21F0AAADu;
        x ^= keys[2 * pass + 1];
        x = (x ^ (x >> 15)) * 0x735A2D97u;
        masks[(size_t)pass * values + position] = x >= threshold;
    }
}

// resampling.Resampler. The steps place each output; an imag_step of 0 drops the imaginary part.
extern "C" __global__ void resample(const float *samples, unsigned is_complex, unsigned elements, const int *first,
                                    const float *taps, unsigned rows, unsigned tap_count, float *output,
                                    unsigned row_step, unsigned element_step, unsigned imag_step) {
    unsigned row = thread_number() / elements, element = thread_number() % elements;
    if (row >= rows) return;
    float real = 0, imag = 0;
    for (unsigned k = 0; k < tap_count; k++) {
        const float *tap = taps + 2 * (row * tap_count + k);
        const float *sample = samples + (((first[row] + k) * elements + element) << is_complex);
        float a = sample[0], b = is_complex ? sample[1] : 0;
        real += tap[0] * a - tap[1] * b;
        imag += tap[1] * a + tap[0] * b;
    }
    output += row * row_step + element * element_step;
    output[0] = real;
    if (imag_step) output[imag_step] = imag;
}

// The sine of f quarter turns.
__device__ inline float quarter_sine(float f) {
    return f * (1.5703201f + f * f * (-0.6421131f + f * f * 0.0718608f));
}

// beamforming.Beamformer and features.focused_input, up to the powers. With one window, DAS alone.
// If it `mixes`, it also fills `baseband` as baseband.baseband_image does, up to the scale.
extern "C" __global__ void beamform(const float *analytic, unsigned paths, const float *element_x,
                                    unsigned elements, const float *column_x, const float *row_z,
                                    unsigned rows_per_pixel, float sin_angle, float cos_angle, float first_path,
                                    const float *windows, unsigned window_count, const float *triangle,
                                    unsigned depth, unsigned width, float *channels, unsigned mixes,
                                    const float *mixer, float *baseband) {
    unsigned pixel = thread_number(), pixels = depth * width;
    if (pixel >= pixels) return;
    float x = column_x[pixel % width], offset = x * sin_angle - first_path;
    float slope[WINDOWS], powers[4] = {}, in_phase[WINDOWS] = {}, quadrature[WINDOWS] = {}, mixed[2] = {};
    for (unsigned w = 0; w < WINDOWS; w++) slope[w] = w < window_count ? 1 / windows[3 * w + 2] : 0;

    for (unsigned row = 0; row < rows_per_pixel; row++) {
        float z = row_z[pixel / width * rows_per_pixel + row];
        float real[WINDOWS] = {}, imag[WINDOWS] = {};
        for (unsigned element = 0; element < elements; element++) {
            float dx = element_x[element] - x, distance = sqrtf(dx * dx + z * z), sine = dx / distance;
            float path = fminf(fmaxf(z * cos_angle + distance + offset, 0), paths - 2);
            float whole = floorf(path), f = path - whole;
            const float *before = analytic + 2 * (element * paths + (unsigned)whole), *after = before + 2;
            // Interpolate with the quarter turn between the samples taken out, then put its share back.
            float a = before[0] + f * (after[1] - before[0]), b = before[1] - f * (after[0] + before[1]);
            float s = quarter_sine(f), c = quarter_sine(1 - f), re = a * c - b * s, im = a * s + b * c;
#pragma unroll
            for (unsigned w = 0; w < WINDOWS; w++) {
                if (w >= window_count) break;
                float inside = windows[3 * w + 1] - fabsf(sine - windows[3 * w]);
                float weight = fminf(fmaxf(inside * slope[w] + 0.5f, 0), 1);
                real[w] += weight * re;
                imag[w] += weight * im;
                if (w == 0) powers[1] += weight * weight * (re * re + im * im);
            }
        }
        if (mixes) {
            const float *turn = mixer + 2 * (pixel / width * rows_per_pixel + row);
            mixed[0] += real[0] * turn[0] - imag[0] * turn[1];
            mixed[1] += real[0] * turn[1] + imag[0] * turn[0];
        }
        float re = 0, im = 0;
        for (unsigned w = 1; w < WINDOWS; w++) {
            re += triangle[w - 1] * real[w];
            im += triangle[w - 1] * imag[w];
            powers[3] += real[w] * real[w] + imag[w] * imag[w];
        }
        powers[0] += real[0] * real[0] + imag[0] * imag[0];
        powers[2] += re * re + im * im;
        for (unsigned w = 1; w < WINDOWS; w++) {
            in_phase[w] += real[w] * re + imag[w] * im;
            quadrature[w] += imag[w] * re - real[w] * im;
        }
    }

    for (unsigned level = 0; level < 4; level++) powers[level] /= rows_per_pixel;
    channels[pixel] = powers[0];
    for (unsigned part = 0; part < 2 * mixes; part++) baseband[part * pixels + pixel] = mixed[part] / rows_per_pixel;
    if (window_count == 1) return;
    for (unsigned level = 1; level < 4; level++) channels[level * pixels + pixel] = powers[level];
    float scale = 1 / (sqrtf(fmaxf(powers[2] * powers[3], SMALLEST_POWER)) * rows_per_pixel);
    for (unsigned w = 1; w < WINDOWS; w++) {
        channels[(REAL + w - 1) * pixels + pixel] = in_phase[w] * scale;
        channels[(IMAG + w - 1) * pixels + pixel] = quadrature[w] * scale;
    }
}

// levels.white_power, in two steps: the summed envelope and the largest power of each column, then of all.
extern "C" __global__ void column_levels(const float *power, unsigned depth, unsigned width, float *columns) {
    unsigned column = thread_number();
    if (column >= width) return;
    float total = 0, largest = 0;
    for (unsigned row = 0; row < depth; row++) {
        total += sqrtf(power[row * width + column]);
        largest = fmaxf(largest, power[row * width + column]);
    }
    columns[column] = total;
    columns[width + column] = largest;
}

extern "C" __global__ void white_power(const float *columns, unsigned depth, unsigned width, float *white) {
    if (thread_number() > 0) return;
    float mean = 0, largest = SMALLEST_POWER;
    for (unsigned column = 0; column < width; column++) {
        mean += columns[column] / (depth * width);
        largest = fmaxf(largest, columns[width + column]);
    }
    *white = fmaxf(largest, mean * mean * HEADROOM);
}

extern "C" __global__ void scale_to_white(float *values, unsigned count, const float *white) {
    if (thread_number() < count) values[thread_number()] /= sqrtf(*white);
}

// levels.log_scale on the first `levels` channels, in place. `geometry` fills the last channels.
extern "C" __global__ void log_levels(float *channels, unsigned levels, unsigned pixels, const float *white,
                                      float dynamic_range_db, const float *geometry, unsigned geometry_channels,
                                      float *das) {
    unsigned pixel = thread_number();
    if (pixel >= pixels) return;
    for (unsigned level = 0; level < levels; level++) {
        float *value = channels + level * pixels + pixel;
        *value = fmaxf(1 + 10 * log10f(fmaxf(*value / *white, SMALLEST_POWER)) / dynamic_range_db, LOWEST_LEVEL);
    }
    das[pixel] = fminf(fmaxf(channels[pixel], 0), 1);
    for (unsigned k = 0; k < geometry_channels; k++)
        channels[(GEOMETRY + k) * pixels + pixel] = geometry[k * pixels + pixel];
}

extern "C" __global__ void copy_values(const float *source, unsigned count, float *target) {
    if (thread_number() < count) target[thread_number()] = source[thread_number()];
}
