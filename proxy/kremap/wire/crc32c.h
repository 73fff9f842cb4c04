/* CRC-32C for the native core, which calls no Python library while it has let go of the interpreter.
 *
 * A CRC is a polynomial over GF(2), with x^0 in its top bit. Appending n bytes multiplies it by x^(8n), so
 * the CRCs of two stretches give that of both without another pass over either.
 */
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

#define CRC_POLYNOMIAL 0x82F63B78u
#define CRC_ONE 0x80000000u
#define CRC_BRAIDED_BYTES 2048 /* from here on, three strands at once repay the cost of joining them */

static inline uint32_t crc_times_x(uint32_t value) { return value >> 1 ^ (CRC_POLYNOMIAL & -(value & 1)); }

static int crc_has_instruction;
static uint32_t crc_bytes[256];
static uint32_t crc_powers[4][256]; /* x^(8n), for each byte of n */

static inline uint32_t crc_byte(uint32_t state, uint8_t byte) {
    return state >> 8 ^ crc_bytes[(state ^ byte) & 0xFF];
}

/* Only where the processor has the instruction. */
static inline uint64_t crc_word(uint64_t state, const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
#if defined(__x86_64__)
    __asm__ volatile("crc32q %1, %0" : "+r"(state) : "r"(word));
#elif defined(__AARCH64EL__)
    __asm__ volatile(".arch_extension crc\n crc32cx %w0, %w0, %x1" : "+r"(state) : "r"(word));
#endif
    return state;
}

static int crc_finds_instruction(void) {
#if defined(__x86_64__)
    __builtin_cpu_init();
    return __builtin_cpu_supports("sse4.2");
#elif defined(__AARCH64EL__) && defined(__ARM_FEATURE_CRC32)
    return 1;
#elif defined(__AARCH64EL__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_CRC32 ? 1 : 0;
#else
    return 0;
#endif
}

static uint32_t crc_product(uint32_t left, uint32_t right) {
    uint32_t product = 0;
    for (; left; left <<= 1, right = crc_times_x(right)) product ^= right & -(left >> 31);
    return product;
}

static uint32_t crc_power(uint32_t size) {
    uint32_t power = crc_powers[0][size & 0xFF];
    for (int place = 1; size >>= 8; place++) power = crc_product(power, crc_powers[place][size & 0xFF]);
    return power;
}

__attribute__((constructor)) static void crc_prepare(void) {
    crc_has_instruction = crc_finds_instruction();
    for (uint32_t byte = 0; byte < 256; byte++) {
        crc_bytes[byte] = byte;
        for (int bit = 0; bit < 8; bit++) crc_bytes[byte] = crc_times_x(crc_bytes[byte]);
    }
    uint32_t step = CRC_ONE >> 8;
    for (int place = 0; place < 4; place++) {
        uint32_t power = CRC_ONE;
        for (int digit = 0; digit < 256; digit++, power = crc_product(power, step))
            crc_powers[place][digit] = power;
        step = power;
    }
}

/* The CRC of two stretches in a row, from that of each. */
static inline uint32_t crc_join(uint32_t first, uint32_t second, uint32_t second_size) {
    return crc_product(first, crc_power(second_size)) ^ second;
}

/* The CRC of what had the CRC `earlier`, followed by these bytes. That of nothing is 0. */
static uint32_t crc_extend(uint32_t earlier, const uint8_t *at, uint32_t size) {
    const uint8_t *end = at + size;
    uint64_t state = ~earlier;
    if (crc_has_instruction && size >= CRC_BRAIDED_BYTES) {
        size_t strand = size / 24 * 8;
        uint64_t second = 0, third = 0;
        for (const uint8_t *stop = at + strand; at < stop; at += 8) {
            state = crc_word(state, at);
            second = crc_word(second, at + strand);
            third = crc_word(third, at + 2 * strand);
        }
        uint32_t power = crc_power(strand);
        state = crc_product(crc_product(state, power) ^ second, power) ^ third;
        at += 2 * strand;
    }
    for (; crc_has_instruction && end - at >= 8; at += 8) state = crc_word(state, at);
    for (; at < end; at++) state = crc_byte(state, *at);
    return ~state;
}
