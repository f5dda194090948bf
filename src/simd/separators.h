/* Finds the ends of tokens in text, 64 bytes at a time. */
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h> /* SSE2, which every x86-64 has */

static inline uint64_t separators_in_16(const uint8_t *text) {
    const __m128i bytes = _mm_loadu_si128((const __m128i *)text);
    return (uint32_t)_mm_movemask_epi8(_mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(' ')), bytes));
}
#else
static inline uint64_t separators_in_8(const uint8_t *text) {
    const uint64_t high = 0x8080808080808080ULL;
    uint64_t word;
    memcpy(&word, text, 8);
    /* Adding 0x5f carries into a byte's top bit if it is above a space. The product gathers those. */
    const uint64_t low_bytes = ~(((word & ~high) + 0x5f5f5f5f5f5f5f5fULL) | word) & high;
    return (low_bytes >> 7) * 0x0102040810204080ULL >> 56;
}
static inline uint64_t separators_in_16(const uint8_t *text) {
    return separators_in_8(text) | separators_in_8(text + 8) << 8;
}
#endif

/* Bit i says that byte i is a space or a control character. */
static inline uint64_t ffm_separators(const uint8_t *text) {
    return separators_in_16(text) | separators_in_16(text + 16) << 16 |
           separators_in_16(text + 32) << 32 | separators_in_16(text + 48) << 48;
}
