#include "io/aws.h"

#include "base/thread.h"
#include "base/url.h"

#include <stdio.h>
#include <stdlib.h>

#define LENT_NANOSECONDS 60000000000U
#define SET(place, text) set_once(place, sizeof(place), text)

static void set_once(char *place, size_t size, const char *text)
{
    if (text && !place[0])
        (void)snprintf(place, size, "%s", text);
}

/* Python strips these too, and a key that is pasted from a web page brings them. */
static void blank_no_break_spaces(char *text)
{
    while ((text = strstr(text, "\xC2\xA0")) != NULL)
        text[0] = text[1] = ' ';
}

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t size = strlen(text); size > 0 && strchr(" \t\r\n", text[size - 1]);)
        text[--size] = '\0';
    return text;
}

typedef struct profile {
    const char *name;
    stash_account *account;
    stash_credentials credentials;
    bool is_found;
    bool needs_botocore;
} profile;

static void take_setting(profile *p, const char *name, const char *value)
{
    if (strcmp(name, "aws_access_key_id") == 0)
        SET(p->credentials.key, value);
    else if (strcmp(name, "aws_secret_access_key") == 0)
        SET(p->credentials.secret, value);
    else if (strcmp(name, "aws_session_token") == 0)
        SET(p->credentials.token, value);
    else if (strcmp(name, "region") == 0)
        SET(p->account->region, value);
    else if (strcmp(name, "endpoint_url") == 0)
        SET(p->account->endpoint, value);
    else if (strcmp(name, "addressing_style") == 0)
        SET(p->account->addressing_style, value);
    p->needs_botocore |= strcmp(name, "role_arn") == 0 || strcmp(name, "credential_process") == 0 ||
                         strncmp(name, "sso_", 4) == 0;
}

typedef struct section {
    const char *kind;
    const char *name;
    char services[128];
    bool is_ours;
    bool is_under_other; /* a service's name, with its settings indented below */
} section;

/* Such as "profile work", or "profile 'my work'". */
static bool is_titled(const section *s, char *title)
{
    if (strncmp(title, s->kind, strlen(s->kind)) == 0)
        title = trim(title + strlen(s->kind));
    size_t size = strlen(title);
    size_t quotes =
        s->kind[0] && size >= 2 && strchr("\"'", title[0]) && title[size - 1] == title[0];
    return stash_text_is((stash_text){title + quotes, size - 2 * quotes}, s->name);
}

/* As Python's configparser has it, which AWS's tools use: a colon will do, and names have no case.
 */
static void take_line(profile *p, section *s, char *line)
{
    blank_no_break_spaces(line);
    bool is_indented = line[0] == ' ' || line[0] == '\t';
    char *text = trim(line);
    char *end = strpbrk(text, text[0] == '[' ? "]" : "=:");
    if (!end || text[0] == '#' || text[0] == ';')
        return;
    *end = '\0';
    if (text[0] == '[') {
        s->is_ours = is_titled(s, trim(text + 1));
        s->is_under_other = false;
        p->is_found |= s->is_ours;
    } else if (s->is_ours && !(is_indented && s->is_under_other)) {
        const char *value = trim(end + 1);
        for (char *c = trim(text); *c; c++)
            *c = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
        s->is_under_other = !value[0] && strcmp(text, "s3") != 0;
        take_setting(p, text, value);
        if (strcmp(text, "services") == 0 && s->name == p->name)
            SET(s->services, value);
    }
}

/* Where a profile says "services = NAME", a section of that name has an endpoint under "s3 =". */
static void read_section(profile *p, const char *path, const char *kind, const char *name)
{
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file)
        return;
    section s = {kind, name};
    char *line = NULL;
    size_t room = 0;
    while (getline(&line, &room, file) > 0)
        for (char *rest = (char *)stash_text_skip_bom(stash_text_of(line)).data; rest;)
            take_line(p, &s, strsep(&rest, "\r"));
    free(line);
    (void)fclose(file);
    if (s.services[0])
        read_section(p, path, "services ", s.services);
}

static int borrow_credentials(stash_credentials *credentials, stash_remote *remote)
{
    if (remote->key || remote->is_anonymous || !remote->options.find_credentials)
        return 0;
    stash_lock(STASH_LOCK_NETWORK);
    bool is_fresh = remote->lent &&
                    (stash_nanoseconds() < remote->lent_until || stash_callbacks_are_forbidden());
    if (is_fresh)
        *credentials = *remote->lent;
    stash_unlock(STASH_LOCK_NETWORK);
    if (is_fresh || stash_callbacks_are_forbidden())
        return 0;
    stash_credentials *found = stash_alloc_zeroed(1, sizeof *found);
    int failure =
        found ? remote->options.find_credentials(remote->options.context, remote->profile, found)
              : ENOMEM;
    if (failure == 0) {
        *credentials = *found;
        stash_lock(STASH_LOCK_NETWORK);
        stash_credentials *old = remote->lent;
        remote->lent = found;
        remote->lent_until = stash_nanoseconds() + LENT_NANOSECONDS;
        stash_unlock(STASH_LOCK_NETWORK);
        found = old;
    }
    stash_free(found);
    return failure;
}

int stash_account_renew(stash_remote *remote)
{
    stash_credentials unused;
    return borrow_credentials(&unused, remote);
}

static bool is_region(const char *name)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    return size > 0 && size < STASH_REGION_SIZE && !name[size];
}

/* No server gives out a key with a space or a quote, but the files take no quoting or comment. */
static bool is_key(const char *key)
{
    while ((uint8_t)*key > ' ' && *key != '"' && *key != '\'')
        key++;
    return !*key;
}

static int check(const stash_account *account)
{
    const stash_credentials *c = &account->credentials;
    if (!is_region(account->region))
        return stash_backend_fail(
            EINVAL, "the region must be a name such as eu-west-1, with no quotes or comment");
    if (account->endpoint[0] &&
        (!stash_url_is_web(account->endpoint) || strpbrk(account->endpoint, "?#@ ")))
        return stash_backend_fail(EINVAL, "the endpoint must be http://HOST or https://HOST");
    if (!c->key[0] != !c->secret[0])
        return stash_backend_fail(EINVAL, "the credentials lack their key or their secret");
    if (strpbrk(c->key, "\r\n") || strpbrk(c->token, "\r\n"))
        return stash_backend_fail(EINVAL, "the credentials hold a line break");
    return is_key(c->key) ? 0
                          : stash_backend_fail(EINVAL, "the access key holds a space or a quote; "
                                                       "give it bare, with no comment after it");
}

int stash_account_find(stash_account *account, stash_remote *remote)
{
    stash_credentials *credentials = &account->credentials;
    memset(account, 0, sizeof *account);
    SET(account->region, remote->region);
    SET(account->endpoint, remote->endpoint);
    SET(account->addressing_style, remote->addressing_style);
    profile p = {remote->profile ? remote->profile : "default", account};
    read_section(&p, remote->credentials_file, "", p.name);
    read_section(&p, remote->config_file, "profile ", p.name);
    SET(account->region, "us-east-1");
    if (remote->profile && !p.is_found && strcmp(p.name, "default") != 0)
        return stash_backend_failf(EINVAL, "the AWS files have no profile \"%s\"", p.name);
    if (remote->is_anonymous)
        return check(account);
    SET(credentials->key, remote->key);
    SET(credentials->secret, remote->secret);
    SET(credentials->token, remote->token);
    int failure = borrow_credentials(credentials, remote);
    if (failure != 0)
        return failure;
    if (!credentials->key[0] && p.needs_botocore)
        return stash_backend_failf(ENOTSUP,
                                   "the profile \"%s\" gets its keys through a role, a program or "
                                   "SSO, which needs Python with botocore; or put them in the "
                                   "environment with `aws configure export-credentials`",
                                   p.name);
    if (!credentials->key[0])
        *credentials = p.credentials;
    return check(account);
}

stash_text stash_s3_bucket(const char *url)
{
    url += stash_url_lead(url);
    return (stash_text){url, strcspn(url, "/")};
}

const char *stash_s3_key(const char *url)
{
    stash_text bucket = stash_s3_bucket(url);
    return bucket.data + bucket.size + (bucket.data[bucket.size] == '/');
}

/* By a hash of the bucket's name. Guarded by STASH_LOCK_NETWORK. */
static struct home {
    uint64_t bucket;
    char region[STASH_REGION_SIZE];
} homes[64];

static uint64_t hash_bucket(const stash_account *account, const char *url)
{
    stash_text bucket = stash_s3_bucket(url);
    return stash_hash_with(stash_hash(account->endpoint, strlen(account->endpoint)), bucket.data,
                           bucket.size);
}

void stash_s3_region(const stash_account *account, const char *url, char *region)
{
    uint64_t bucket = hash_bucket(account, url);
    const struct home *home = &homes[bucket % STASH_COUNT_OF(homes)];
    stash_lock(STASH_LOCK_NETWORK);
    memcpy(region, home->bucket == bucket ? home->region : account->region, STASH_REGION_SIZE);
    stash_unlock(STASH_LOCK_NETWORK);
}

bool stash_s3_note_region(const stash_account *account, const char *url, const char *region)
{
    if (!is_region(region))
        return false;
    struct home home = {hash_bucket(account, url)};
    SET(home.region, region);
    stash_lock(STASH_LOCK_NETWORK);
    homes[home.bucket % STASH_COUNT_OF(homes)] = home;
    stash_unlock(STASH_LOCK_NETWORK);
    return true;
}
