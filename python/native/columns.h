/* A dict of arrays by name, lent to the library as stash_columns. */
#ifndef ARRAYSTASH_NATIVE_COLUMNS_H
#define ARRAYSTASH_NATIVE_COLUMNS_H

#include "native.h"

typedef struct lent_columns {
    stash_column *columns;
    size_t count;
    struct loan *loans;
} lent_columns;

/* The keys are str, or bytes for paths. With a `describe` of None, each value is (buffer, type
 * name, shape). Otherwise plain numbers and the arrays of exactly the type `plain` are taken as
 * they lie, and describe(name, value) makes such a triple of the rest. Release it unless this
 * fails. */
bool borrow_columns(PyObject *dict, PyObject *plain, PyObject *describe, lent_columns *lent);
void release_columns(lent_columns *lent);

#endif
