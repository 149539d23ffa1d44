/* What a format tells the engine. A format lists keys and says where an item's bytes are; it does
 * not thread, cache, retry, cast or batch. Adding one is a module and an entry in list.c. */
#ifndef STASH_FORMATS_FORMAT_H
#define STASH_FORMATS_FORMAT_H

#include "base/dtype.h"
#include "base/keys.h"
#include "base/value.h"
#include "codecs/npy_header.h"
#include "io/file.h"
#include "io/sink.h"

/* ---- Where an array lies ---- */

typedef enum stash_codec { STASH_CODEC_NONE, STASH_CODEC_DEFLATE } stash_codec;

/* A run of a file's bytes that decodes by itself. */
typedef struct stash_chunk {
    stash_file *file;
    uint64_t offset;
    uint64_t stored_size;
    uint64_t size; /* decoded */
    stash_codec codec;
    uint32_t crc32;
    /* NULL with no checksum. Otherwise the engine notes here the file's stamp when it held. */
    _Atomic uint64_t *checked;
} stash_chunk;

typedef enum stash_order {
    STASH_ORDER_ROWS,
    STASH_ORDER_COUNTED_ROWS, /* each after an int32 that must equal its number of items */
    STASH_ORDER_COLUMNS,      /* the first index varies fastest */
    STASH_ORDER_NIBBLES       /* as rows, two items to a byte, the earlier in the low bits */
} stash_order;

/* The format has checked that all of it lies within the chunk, and the chunk within the file. */
typedef struct stash_stored {
    const stash_type *type;
    int rank;
    const uint64_t *shape;
    stash_order order;
    stash_chunk chunk;
    uint64_t start; /* in the decoded chunk */
    bool is_bytes;  /* the item is these bytes, not an array of them */
} stash_stored;

/* ---- Opening ---- */

typedef struct stash_format stash_format;

/* What the caller, or a manifest, says of a file. */
typedef struct stash_hints {
    const stash_format *format; /* read it as this */
    bool content_overrides;     /* unless a magic number says otherwise */
    const stash_type *type;     /* of headerless data */
    const uint64_t *row_shape;  /* NULL if not given */
    int row_rank;
    bool is_declared; /* it must hold exactly `rows` rows of that type and shape */
    uint64_t rows;
    bool for_table;
    const char *table_key;
    bool may_be_growing; /* so a partial last row is not damage */
    bool packed_float4;
} stash_hints;

typedef struct stash_probe {
    const char *path;
    uint64_t size;
    const uint8_t *head;
    size_t head_size;
    const stash_hints *hints;
} stash_probe;

/* The highest bid wins. A file's suffix adds one, so it decides only where the content does not. */
enum { STASH_BID_PLAUSIBLE = 8, STASH_BID_MAGIC = 32 };

/* One opened file. The format's open fills in what lies below `arena`. */
typedef struct stash_part {
    const stash_format *format;
    stash_file *file;
    stash_arena arena;
    size_t count;
    stash_keys keys;      /* empty if the file is one unnamed array */
    stash_stored single;  /* that array, for a format with no locate */
    stash_value metadata; /* a dict, or none */
    size_t table_items;   /* with no key asked for, a Table is made of this many first items */
    bool is_whole_table;  /* open has used the hints' table_key to choose those items */
    bool normalizes;
    void *state;
} stash_part;

/* ---- Locating ---- */

/* An item that lies in another file. */
typedef struct stash_reference {
    const char *path;
    bool is_beside; /* relative to the referring file, not to the working folder */
    stash_text key; /* no data: the file's one array */
    stash_hints hints;
} stash_reference;

typedef enum stash_answer { STASH_FOUND, STASH_FETCH, STASH_REFER } stash_answer;

/* locate does no I/O. It answers STASH_FETCH with a range of its file, and is then asked again with
 * those bytes, so that the engine can fetch for many items at once. */
typedef struct stash_locator {
    size_t index;
    stash_arena *arena;
    const uint8_t *fetched; /* NULL at first */
    uint64_t fetch_offset;
    size_t fetch_size;
    stash_answer answer;
    stash_stored found;
    stash_reference reference;
} stash_locator;

/* ---- Writing ---- */

/* The array being written. Its rows and the last two members are known only at its end. */
typedef struct stash_item_frame {
    stash_text key;
    const stash_type *type;
    int rank;
    uint64_t shape[STASH_MAX_RANK];
    stash_codec codec;
    uint64_t data_size; /* decoded */
    uint32_t data_crc32;
} stash_item_frame;

/* One staged file. The engine encodes each item's data and writes it between begin and end. */
typedef struct stash_output {
    stash_sink sink;
    size_t count; /* of its items, those kept from before included */
    stash_arena arena;
    void *state; /* zeroed, of the format's state_size */
} stash_output;

typedef struct stash_format_writer {
    size_t state_size;
    bool has_keys;
    bool has_crc32;
    bool may_deflate;
    /* Copies in what the target already holds, which is opened as `old`. */
    stash_status (*resume)(stash_output *output, stash_part *old, stash_error *err);
    /* Writes nothing if it refuses the item. The engine may rewind the sink to drop one begun. */
    stash_status (*begin)(stash_output *output, const stash_item_frame *item, stash_error *err);
    stash_status (*end)(stash_output *output, const stash_item_frame *item, stash_error *err);
    /* These two may be NULL. */
    stash_status (*finish)(stash_output *output, stash_error *err);
    void (*free)(stash_output *output);
} stash_format_writer;

/* ---- The table of a format ---- */

struct stash_format {
    const char *name;
    const char *suffixes[4];
    const void *variant; /* for modules that serve several formats */
    /* Its items are references that make one whole: all are followed on opening, and come in the
     * order of their files. In a folder it stands for the files beside it with this suffix. */
    const char *indexes_suffix;
    bool only_by_name; /* passed over in a folder */
    /* A pure function of the probe. May be NULL. */
    int (*bid)(const stash_format *format, const stash_probe *probe);
    stash_status (*open)(stash_part *part, const stash_probe *probe, stash_error *err);
    stash_status (*locate)(const stash_part *part, stash_locator *locator, stash_error *err);
    void (*close)(stash_part *part); /* may be NULL; also runs after a failed open */
    const stash_format_writer *writer;
};

/* ---- The list (list.c) ---- */

extern const stash_format stash_format_npy, stash_format_npz, stash_format_safetensors,
    stash_format_safetensors_index, stash_format_fvecs, stash_format_ivecs, stash_format_bvecs,
    stash_format_fbin, stash_format_ibin, stash_format_u8bin, stash_format_i8bin,
    stash_format_f16bin, stash_format_bin, stash_format_offline_ivf, stash_format_raw;

/* By its name or one of its suffixes, with or without the dot. */
stash_status stash_format_named(const char *name, const stash_format **format, stash_error *err);
/* NULL if the suffix is none of theirs. */
const stash_format *stash_format_of_path(const char *path);
/* NULL if none bids. */
const stash_format *stash_format_detect(const stash_probe *probe);

/* ---- For formats to share (shared.c) ---- */

/* An array stored plainly at `offset`. The shape is copied into the arena. */
stash_status stash_stored_plain(stash_stored *stored, stash_arena *arena, stash_file *file,
                                uint64_t offset, uint64_t size, const stash_type *type, int rank,
                                const uint64_t *shape, stash_error *err);
/* The array that an npy header describes, within a chunk that starts with that header. */
stash_status stash_stored_npy(stash_stored *stored, stash_arena *arena, stash_chunk chunk,
                              const stash_npy_header *header, stash_error *err);
/* Adds a key that must be new to the part. */
stash_status stash_part_add_key(stash_part *part, stash_text key, stash_error *err);
/* The whole file, as text that is within the limit on headers. */
stash_status stash_part_load_text(stash_part *part, stash_buffer *text, stash_error *err);
/* Counts the whole rows in `size` bytes. A remainder is damage, unless the file may be growing. */
stash_status stash_count_rows(const stash_probe *probe, uint64_t row_size, uint64_t *rows,
                              stash_error *err);

#endif
