/* Reads a run of the usual kind of entry, `12:345678:1`: a field below 100, an id of up to eight
 * digits, the value 1, and one space after it. The general parser takes whatever this leaves.
 *
 * The ends of the entries are found first, 64 bytes at a time, so that the processor can work on
 * several entries at once. The ids' digits are only gathered then, and are checked and converted
 * together at the end. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "digits.h"

enum { WINDOW_BYTES = 64, LOOK_BEYOND = 16 };

#if defined(__x86_64__) || defined(_M_X64)
#include <emmintrin.h> /* SSE2, which every x86-64 has */

/* Bit i says that byte i is a space or a control character. */
static inline uint64_t separators_in_16(const uint8_t *text) {
    const __m128i bytes = _mm_loadu_si128((const __m128i *)text);
    const __m128i capped = _mm_min_epu8(bytes, _mm_set1_epi8(' '));
    return (uint32_t)_mm_movemask_epi8(_mm_cmpeq_epi8(capped, bytes));
}

/* `ffm_eight_digits` on pairs of words. Returns how many it did, and sets `bad` on a non-digit. */
static inline size_t convert_pairs(uint64_t *words, size_t count, uint64_t *bad) {
    __m128i excess = _mm_setzero_si128();
    for (size_t at = 0; at + 1 < count; at += 2) {
        const __m128i digits = _mm_loadu_si128((const __m128i *)(words + at));
        const __m128i twos = _mm_srli_epi16(_mm_mullo_epi16(digits, _mm_set1_epi16(2561)), 8);
        const __m128i fours = _mm_madd_epi16(twos, _mm_set1_epi32(100 + (1 << 16)));
        const __m128i high = _mm_mul_epu32(fours, _mm_set1_epi32(10000));
        _mm_storeu_si128((__m128i *)(words + at), _mm_add_epi64(high, _mm_srli_epi64(fours, 32)));
        excess = _mm_or_si128(excess, _mm_subs_epu8(digits, _mm_set1_epi8(9)));
    }
    *bad |= (uint64_t)(_mm_movemask_epi8(_mm_cmpeq_epi8(excess, _mm_setzero_si128())) ^ 0xffff);
    return count - count % 2;
}
#else
static inline uint64_t separators_in_8(const uint8_t *text) {
    const uint64_t high = 0x8080808080808080ULL;
    uint64_t word;
    memcpy(&word, text, 8);
    /* Adding 0x5f carries into a byte's top bit if it is above a space. The product gathers bits. */
    const uint64_t low_bytes = ~(((word & ~high) + 0x5f5f5f5f5f5f5f5fULL) | word) & high;
    return (low_bytes >> 7) * 0x0102040810204080ULL >> 56;
}
static inline uint64_t separators_in_16(const uint8_t *text) {
    return separators_in_8(text) | separators_in_8(text + 8) << 8;
}
#define convert_pairs(words, count, bad) 0
#endif

/* By an entry's first two bytes: 4 * its field + the field's digits, or 0 if they are no field. */
static uint16_t field_starts[1 << 16];

static inline void ffm_prepare_plain_entries(void) {
    for (unsigned first = 0; first < 10; first++) {
        field_starts['0' + first + (':' << 8)] = (uint16_t)(4 * first + 1);
        for (unsigned second = 0; second < 10; second++)
            field_starts['0' + first + (('0' + second) << 8)] = (uint16_t)(40 * first + 4 * second + 2);
    }
}

/* Returns the number of entries, and moves `position` past them. */
static inline size_t ffm_read_plain_entries(const uint8_t **position, const uint8_t *end,
                                            uint64_t *fields, uint64_t *ids) {
    const uint8_t *start = *position;
    size_t count = 0;
    for (const uint8_t *window = start; end - window >= WINDOW_BYTES + LOOK_BEYOND; window += WINDOW_BYTES) {
        uint64_t separators = separators_in_16(window) | separators_in_16(window + 16) << 16 |
                              separators_in_16(window + 32) << 32 | separators_in_16(window + 48) << 48;
        for (; separators; separators &= separators - 1) {
            const uint8_t *const stop = window + ffm_trailing_zeros(separators);
            uint16_t head;
            uint32_t tail;
            uint64_t word;
            memcpy(&head, start, 2);
            const size_t code = field_starts[head];
            const uint8_t *const colon = start + (code & 3);
            const size_t padding = (size_t)(colon + 11 - stop); /* 8 less the id's digits */
            if (!code || *colon != ':' || padding > 7) goto done;
            memcpy(&word, colon + 1, 8);
            memcpy(&tail, stop - 3, 4);
            fields[count] = code >> 2, ids[count] = (word ^ FFM_ZEROS) << 8 * padding;
            if (tail >> 8 != ':' + ('1' << 8) + (' ' << 16)) {
                if (tail >> 8 == ':' + ('1' << 8) + ('\n' << 16)) start = stop, count++;
                goto done;
            }
            start = stop + 1, count++;
        }
    }
done:;
    uint64_t bad = 0;
    for (size_t at = convert_pairs(ids, count, &bad); at < count; at++)
        bad |= ffm_non_digits(ids[at]), ids[at] = ffm_eight_digits(ids[at]);
    if (!bad) *position = start;
    return bad ? 0 : count;
}
