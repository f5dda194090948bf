/* Eight characters at once, as the bytes of one little-endian word. */
#ifndef FFM_DIGITS_H
#define FFM_DIGITS_H
#include <stdint.h>

#define FFM_ZEROS 0x3030303030303030ULL /* an exclusive or with this turns digits into their values */

#if defined(__GNUC__)
#define ffm_trailing_zeros(word) (unsigned)__builtin_ctzll(word)
#else
#include <intrin.h>
static inline unsigned ffm_trailing_zeros(uint64_t word) {
    unsigned long position;
    _BitScanForward64(&position, word);
    return position;
}
#endif

/* 0 if no byte is above 9; else its lowest set bit is in the first such byte. */
static inline uint64_t ffm_non_digits(uint64_t word) {
    return ((word + 0x7676767676767676ULL) | word) & 0x8080808080808080ULL;
}

/* The number with these digits. Each step joins neighbours: to twos, to fours, to all eight. */
static inline uint64_t ffm_eight_digits(uint64_t word) {
    word = (word * (1 + (10 << 8)) >> 8) & 0x00FF00FF00FF00FFULL;
    word = (word * (1 + (100 << 16)) >> 16) & 0x0000FFFF0000FFFFULL;
    return word * (1 + (10000ULL << 32)) >> 32;
}
#endif
