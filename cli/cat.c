/* arraystash cat: an array's values, a row to a line, a block at a time. */
#include "cli.h"

#include <math.h>

enum { BLOCK_BYTES = 4 << 20 };

typedef struct printer {
    bool as_json;
    bool as_bytes;
    uint64_t rows_printed;
} printer;

/* The fewest digits that read back as the same value. */
static void print_real(double value, bool is_double, bool as_json)
{
    if (!isfinite(value)) {
        /* JSON has no such numbers; these are the spellings that Python's module takes. */
        const char *infinity = as_json ? "-Infinity" : "-inf";
        fputs(isnan(value) ? (as_json ? "NaN" : "nan") : infinity + (value > 0), stdout);
        return;
    }
    char text[32];
    for (int digits = is_double ? 15 : 6; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if (is_double ? strtod(text, NULL) == value : strtof(text, NULL) == (float)value)
            break;
    }
    fputs(text, stdout);
}

static void print_number(const uint8_t *item, stash_dtype dtype, bool as_json)
{
    bool is_double = dtype == STASH_FLOAT64 || dtype == STASH_COMPLEX128;
    bool is_complex = dtype == STASH_COMPLEX64 || dtype == STASH_COMPLEX128;
    int64_t whole;
    double parts[2];
    if (dtype <= STASH_UINT64 &&
        stash_cast(&whole, STASH_INT64, item, dtype, 1, NULL) == STASH_OK) {
        if (dtype == STASH_BOOL)
            fputs(whole ? "true" : "false", stdout);
        else
            printf(dtype == STASH_UINT64 ? "%" PRIu64 : "%" PRId64, whole);
    } else if (stash_cast(parts, STASH_COMPLEX128, item, dtype, 1, NULL) == STASH_OK) {
        fputs(is_complex && as_json ? "[" : "", stdout);
        print_real(parts[0], is_double, as_json);
        if (is_complex) {
            fputs(as_json ? ", " : signbit(parts[1]) && !isnan(parts[1]) ? "" : "+", stdout);
            print_real(parts[1], is_double, as_json);
            putchar(as_json ? ']' : 'j');
        }
    }
}

static void print_unicode(const uint8_t *item, size_t size, bool as_json)
{
    char *text = malloc(size + 1);
    size_t length = 0;
    for (size_t at = 0; text && at < size; at += 4) {
        uint32_t code_point;
        memcpy(&code_point, item + at, 4);
        length += encode_utf8(text + length, code_point);
    }
    while (length > 0 && text[length - 1] == '\0')
        length--;
    print_text(text, length, as_json);
    free(text);
}

static void print_element(const stash_array *array, const uint8_t *item, bool as_json)
{
    size_t size = array->item_size;
    if (array->dtype <= STASH_COMPLEX128) {
        print_number(item, array->dtype, as_json);
    } else if (array->dtype == STASH_DATETIME || array->dtype == STASH_TIMEDELTA) {
        print_number(item, STASH_INT64, as_json);
    } else if (array->dtype == STASH_UNICODE) {
        print_unicode(item, size, as_json);
    } else if (array->dtype == STASH_STRING) {
        while (size > 0 && item[size - 1] == 0)
            size--;
        print_text((const char *)item, size, as_json);
    } else {
        fputs(as_json ? "\"0x" : "0x", stdout);
        for (size_t i = 0; i < size; i++)
            printf("%02x", item[i]);
        fputs(as_json ? "\"" : "", stdout);
    }
}

/* Prints what lies along `axis` and below, and gives where that ends. */
static const uint8_t *print_axis(const stash_array *array, int axis, const uint8_t *at,
                                 bool as_json)
{
    if (axis >= array->rank) {
        print_element(array, at, as_json);
        return at + array->item_size;
    }
    fputs(as_json ? "[" : "", stdout);
    for (uint64_t i = 0; i < array->shape[axis]; i++) {
        fputs(i == 0 ? "" : as_json ? ", " : " ", stdout);
        at = print_axis(array, axis + 1, at, as_json);
    }
    fputs(as_json ? "]" : "", stdout);
    return at;
}

static void print_block(printer *p, const stash_array *block)
{
    if (p->as_bytes) {
        fwrite(block->data, 1, block->bytes, stdout);
        return;
    }
    const uint8_t *at = block->data;
    for (uint64_t i = 0; i < (block->rank > 0 ? block->shape[0] : 1) && !ferror(stdout); i++) {
        fputs(p->as_json && p->rows_printed++ > 0 ? ",\n " : "", stdout);
        at = print_axis(block, 1, at, p->as_json);
        fputs(p->as_json ? "" : "\n", stdout);
    }
}

/* One item of a Store, or else a Table. */
typedef struct subject {
    stash_store *store;
    int64_t position;
    stash_table *table;
    stash_array layout;
} subject;

static stash_status use_item(const arguments *args, subject *s, stash_error *err)
{
    stash_item_info info = {.struct_size = sizeof info};
    stash_status status = stash_store_info(s->store, s->position, args->read.field, &info, err);
    s->layout = info.array;
    return status;
}

static stash_status find_subject(const arguments *args, subject *s, stash_error *err)
{
    const char *key = args->open.key;
    bool has_store = open_store(args, &s->store, NULL) == STASH_OK;
    if (has_store && key &&
        stash_store_index(s->store, key, strlen(key), &s->position, NULL) == STASH_OK)
        return use_item(args, s, err);
    /* A Table has no fields and cannot be 0-d, but only it follows a config's `normalise`. */
    bool is_lone = has_store && !key && stash_store_count(s->store) == 1;
    if (is_lone && args->read.field)
        return use_item(args, s, err);
    if (open_table(args, &s->table, err) != STASH_OK)
        return is_lone ? use_item(args, s, err) : err->status;
    s->layout = *stash_table_layout(s->table);
    return STASH_OK;
}

static int64_t clip(int64_t row, int64_t rows)
{
    row += row < 0 ? rows : 0;
    return row < 0 ? 0 : row > rows ? rows : row;
}

static stash_status print_rows(const arguments *args, const subject *s, int64_t start, int64_t stop,
                               stash_error *err)
{
    printer p = {.as_json = args->flags.json, .as_bytes = args->flags.raw};
    bool is_list = p.as_json && s->layout.rank > 0;
    int64_t rows = s->layout.rank > 0 ? (int64_t)s->layout.shape[0] : 0;
    size_t row_size = rows > 0 ? s->layout.bytes / (size_t)rows : 0;
    int64_t step = 1 + (int64_t)(BLOCK_BYTES / (row_size + 1));
    if (s->layout.rank > 0) {
        start = clip(start, rows);
        stop = clip(stop, rows);
    }
    for (bool is_first = true; is_first || (start < stop && !ferror(stdout)); is_first = false) {
        int64_t end = s->layout.rank > 0 && stop - start > step ? start + step : stop;
        stash_array block;
        stash_status status =
            s->table
                ? stash_table_read(s->table, start, end, &args->read, &block, err)
                : stash_store_read(s->store, s->position, start, end, &args->read, &block, err);
        if (status != STASH_OK)
            return status;
        fputs(is_list && is_first ? "[" : "", stdout);
        print_block(&p, &block);
        stash_array_release(&block);
        start = end;
    }
    fputs(is_list ? "]\n" : p.as_json ? "\n" : "", stdout);
    return STASH_OK;
}

static int run(arguments *args)
{
    const flags *f = &args->flags;
    int64_t start = 0;
    int64_t stop = STASH_END;
    if (!parse_number("--start", f->start, INT64_MIN, &start) ||
        !parse_number("--stop", f->stop, INT64_MIN, &stop))
        return EXIT_CANNOT_RUN;
    if (f->raw && (f->json || output_is_terminal()))
        return complain("--raw writes bytes: send them to a file or a pipe, and leave out --json");
    const char *last = args->sources[args->source_count - 1].path;
    if (!f->key && args->source_count == 2 && !path_exists(last) && !strchr(last, '*')) {
        args->open.key = last;
        args->source_count--;
    }
    subject s = {0};
    stash_error err;
    stash_status status = find_subject(args, &s, &err);
    if (status == STASH_OK)
        status = print_rows(args, &s, start, stop, &err);
    stash_array_release(&s.layout);
    stash_store_close(s.store);
    stash_table_close(s.table);
    return status == STASH_OK ? 0 : report(&err);
}

const command cat_command = {"cat",
                             "Print an array's values, or a table's rows",
                             "SOURCE [KEY] [FLAGS]",
                             "model.safetensors embeddings.weight --stop 3",
                             " --start --stop --field --dtype --normalize --raw --json ",
                             run};
