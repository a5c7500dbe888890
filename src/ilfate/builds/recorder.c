/* Stands between the Native AOT compiler and its code generator, and keeps what the second reports to the first.
 * The compiler loads it for --jitpath. ILFATE_JIT names the real code generator, and ILFATE_RECORD the file to
 * write, whose format is in ilfate's docs/archives.md. The interface is corjit.h and corinfo.h of dotnet/runtime.
 * It has no backslash, which MSBuild would turn into a slash. */

typedef unsigned char u8;
typedef unsigned int u32;
typedef void *Handle;

#ifdef _WIN32
/* The SDK finds the C compiler and its libraries, but not its headers. */
typedef unsigned long long size_t;
typedef struct File FILE;
void *realloc(void *, size_t), *calloc(size_t, size_t), *memcpy(void *, const void *, size_t), free(void *);
int memcmp(const void *, const void *, size_t), atexit(void (*)(void)), fclose(FILE *);
size_t strlen(const char *), fwrite(const void *, size_t, size_t, FILE *);
void abort(void), *_wgetenv(const void *), *LoadLibraryW(const void *), *GetProcAddress(void *, const char *);
void AcquireSRWLockExclusive(void **), ReleaseSRWLockExclusive(void **);
FILE *_wfopen(const void *, const void *);
static void *lock;
#define EXPORT __declspec(dllexport)
#define PER_THREAD __declspec(thread)
#define LOCK() AcquireSRWLockExclusive(&lock)
#define UNLOCK() ReleaseSRWLockExclusive(&lock)
#define OPEN_JIT() LoadLibraryW(_wgetenv(L"ILFATE_JIT"))
#define OPEN_RECORD() _wfopen(_wgetenv(L"ILFATE_RECORD"), L"wb")
#define dlsym GetProcAddress
#else
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
#define EXPORT __attribute__((visibility("default")))
#define PER_THREAD __thread
#define LOCK() pthread_mutex_lock(&lock)
#define UNLOCK() pthread_mutex_unlock(&lock)
#define OPEN_JIT() dlopen(getenv("ILFATE_JIT"), RTLD_NOW)
#define OPEN_RECORD() fopen(getenv("ILFATE_RECORD"), "wb")
#endif

/* Each release has its own GUID and its own slots among the callbacks. A slot of 0 is one that it lacks. */
typedef struct {
    u32 guid, dotnet;
    u8 decision, boundaries, mappings, owner, token, assembly, type_name, name, type_argument, signature, variant;
} Release;

static const Release releases[] = {
    {0x4bceb905, 8, 8, 98, 101, 12, 113, 0, 37, 114, 36, 3, 0},
    {0xd6218a78, 9, 10, 102, 105, 14, 118, 41, 38, 119, 37, 4, 0},
    {0x7a8cbc56, 10, 10, 104, 107, 14, 120, 44, 41, 121, 39, 4, 0},
    {0x0d18a7df, 11, 11, 104, 107, 15, 123, 44, 41, 124, 39, 5, 18},
};

typedef struct { void *table, *self, **callbacks; } Compiler;
typedef struct { Handle method; } MethodInfo;
typedef struct { u8 before[48]; u32 argument_count; Handle *arguments; u8 after[192]; } Signature;
typedef struct { Handle inliner, inlinee; int result; const char *reason; } Decision;
typedef struct { u32 native, il, kind; } Boundary;
typedef struct { Handle method; u32 il, child, sibling; } Node;
typedef struct { u32 native, node, il, kind; } Mapping;
typedef struct { Handle handle; u32 id; } Known;

typedef struct { u8 *data; size_t size, room; } Bytes;
typedef struct { size_t start; u32 size, id; } Entry;
/* Those up to METHODS hold each row once, and others refer to a row by its number from 1. */
enum { STRINGS, TYPES, LISTS, METHODS, BODIES, DECISIONS, BOUNDARIES, NODES, MAPPINGS, TABLES };
static struct { Bytes bytes; Entry *entries; u32 count, slots; } tables[TABLES];

static const Release *release;
static void *real_table[8], *real_decision, *real_boundaries, *real_mappings;
static int (*real_compile)(void *, Compiler *, MethodInfo *, u32, void **, u32 *);
/* What was reported of the method that this thread compiles. */
static PER_THREAD struct { Compiler *compiler; Bytes decisions, boundaries, nodes, mappings, known, text, out; } my;

#define COUNT(bytes, type) (u32)((bytes).size / sizeof(type))
#define ASK(result, slot, types, ...) ((result(*) types)my.compiler->callbacks[release->slot])(my.compiler->self, &failure, __VA_ARGS__)

static u8 *reserve(Bytes *bytes, size_t size) {
    if (bytes->size + size > bytes->room && !(bytes->data = realloc(bytes->data, bytes->room = 2 * (bytes->size + size))))
        abort();
    return bytes->data + bytes->size;
}

static void append(Bytes *bytes, const void *data, size_t size) {
    if (size) memcpy(reserve(bytes, size), data, size);
    bytes->size += size;
}

static size_t encode(u8 *out, const u32 *numbers, u32 count) {
    size_t size = 0;
    for (u32 n = 0; n < count; n++)
        for (u32 rest = numbers[n]; out[size++] = (u8)(rest & 127) | (rest > 127) << 7, rest >>= 7;) {}
    return size;
}

static void put(Bytes *bytes, const u32 *numbers, u32 count) {
    bytes->size += encode(reserve(bytes, 5 * count), numbers, count);
}

static Entry *entry_of(int table, const u8 *row, u32 size) {
    u32 hash = 2166136261u;
    for (u32 n = 0; n < size; n++) hash = (hash ^ row[n]) * 16777619u;
    for (;; hash++) {
        Entry *entry = &tables[table].entries[hash & (tables[table].slots - 1)];
        if (!entry->id || (entry->size == size && !memcmp(tables[table].bytes.data + entry->start, row, size))) return entry;
    }
}

static u32 intern(int table, const u8 *row, size_t size) {
    LOCK();
    if (tables[table].count >= tables[table].slots / 2) {
        Entry *old = tables[table].entries;
        u32 slots = tables[table].slots;
        if (!(tables[table].entries = calloc(tables[table].slots = slots ? 4 * slots : 4096, sizeof(Entry)))) abort();
        for (u32 n = 0; n < slots; n++)
            if (old[n].id) *entry_of(table, tables[table].bytes.data + old[n].start, old[n].size) = old[n];
        free(old);
    }
    Entry *entry = entry_of(table, row, (u32)size);
    if (!entry->id) {
        *entry = (Entry){tables[table].bytes.size, (u32)size, ++tables[table].count};
        append(&tables[table].bytes, row, size);
    }
    u32 id = entry->id;
    UNLOCK();
    return id;
}

static u32 row_id(int table, const u32 *numbers, u32 count) {
    u8 row[32];
    return intern(table, row, encode(row, numbers, count));
}

static u32 string_id(const char *text) { return text ? intern(STRINGS, (const u8 *)text, strlen(text) + 1) : 0; }

static u32 printed_id(u8 slot, Handle handle) {
    void *failure = 0;
    size_t (*print)(void *, void **, Handle, u8 *, size_t, size_t *) = my.compiler->callbacks[slot];
    for (size_t room, needed = 256; reserve(&my.text, needed), room = my.text.room;) {
        print(my.compiler->self, &failure, handle, my.text.data, room, &needed);
        if (failure || needed <= room) break;
    }
    return failure ? 0 : string_id((const char *)my.text.data);
}

/* A handle lasts for one method, and turns up many times in it. */
static u32 known_id(Handle handle) {
    for (u32 n = COUNT(my.known, Known); n--;)
        if (((Known *)my.known.data)[n].handle == handle) return ((Known *)my.known.data)[n].id;
    return 0;
}

static u32 remember(Handle handle, u32 id) {
    append(&my.known, &(Known){handle, id}, sizeof(Known));
    return id;
}

static u32 type_id(Handle type);

/* Type arguments are a linked list. */
static u32 list_id(Handle head, u32 tail) { return row_id(LISTS, (u32[]){type_id(head), tail}, 2); }

static u32 type_arguments(Handle type, u32 index) {
    void *failure = 0;
    Handle argument = ASK(Handle, type_argument, (void *, void **, Handle, u32), type, index);
    return argument && !failure ? list_id(argument, type_arguments(type, index + 1)) : 0;
}

static u32 type_id(Handle type) {
    void *failure = 0;
    u32 id = known_id(type);
    if (id || !type) return id;
    const char *assembly = release->assembly ? ASK(const char *, assembly, (void *, void **, Handle), type) : 0;
    u32 row[] = {printed_id(release->type_name, type), failure ? 0 : string_id(assembly), type_arguments(type, 0)};
    return remember(type, row_id(TYPES, row, 3));
}

static u32 method_id(Handle method) {
    void *failure = 0;
    u32 id = known_id(method), is_thunk = 0;
    if (id || !method) return id;
    u32 token = ASK(u32, token, (void *, void **, Handle), method);
    /* An async variant has no token. The method that it is a variant of has. */
    Handle other = token || !release->variant ? 0 : ASK(Handle, variant, (void *, void **, Handle, u32 *), method, &is_thunk);
    if (other && !failure) token = ASK(u32, token, (void *, void **, Handle), other);
    u32 rid = failure ? 0 : token & 0xffffff, owner = type_id(ASK(Handle, owner, (void *, void **, Handle), method));
    Signature signature = {0};
    ASK(void, signature, (void *, void **, Handle, Signature *, Handle), method, &signature, 0);
    u32 list = 0;
    for (u32 n = failure ? 0 : signature.argument_count; n--;) list = list_id(signature.arguments[n], list);
    u32 row[] = {owner, printed_id(release->name, method), rid, list, other && rid};
    return remember(method, row_id(METHODS, row, 5));
}

static void on_decision(void *self, void **failure, Handle inliner, Handle inlinee, int result, const char *reason) {
    /* A result above 0 is no verdict yet. */
    if (result <= 0) append(&my.decisions, &(Decision){inliner, inlinee, result, result ? reason : 0}, sizeof(Decision));
    ((void (*)(void *, void **, Handle, Handle, int, const char *))real_decision)(self, failure, inliner, inlinee, result, reason);
}

static void on_boundaries(void *self, void **failure, Handle method, u32 count, Boundary *rows) {
    append(&my.boundaries, rows, count * sizeof(Boundary));
    ((void (*)(void *, void **, Handle, u32, Boundary *))real_boundaries)(self, failure, method, count, rows);
}

static void on_mappings(void *self, void **failure, Node *nodes, u32 node_count, Mapping *rows, u32 count) {
    append(&my.nodes, nodes, node_count * sizeof(Node));
    append(&my.mappings, rows, count * sizeof(Mapping));
    ((void (*)(void *, void **, Node *, u32, Mapping *, u32))real_mappings)(self, failure, nodes, node_count, rows, count);
}

static void hook(void **callback, void *ours, void **real) {
    if (*callback != ours) *real = *callback, *callback = ours;
}

/* An IL offset from 1. The prolog, the epilog and what has none are negative, and a node's may be unset. */
static u32 il_offset(u32 offset) { return offset < 1 << 24 ? offset + 1 : 0; }

static void keep(const MethodInfo *info, u32 size) {
    Decision *decisions = (Decision *)my.decisions.data;
    Boundary *boundaries = (Boundary *)my.boundaries.data;
    Node *nodes = (Node *)my.nodes.data;
    Mapping *mappings = (Mapping *)my.mappings.data;
    u32 body[] = {method_id(info->method), size, COUNT(my.decisions, Decision), COUNT(my.boundaries, Boundary), COUNT(my.nodes, Node), COUNT(my.mappings, Mapping)};
    size_t ends[TABLES] = {0};
    u32 *parents = calloc(body[4] + 1, sizeof(u32));
    if (!parents) abort();
    put(&my.out, body, 6);
    ends[BODIES] = my.out.size;
    for (Decision *d = decisions; d < decisions + body[2]; d++)
        put(&my.out, (u32[]){method_id(d->inliner), method_id(d->inlinee), (u32)-d->result, string_id(d->reason)}, 4);
    ends[DECISIONS] = my.out.size;
    for (Boundary *b = boundaries; b < boundaries + body[3]; b++) put(&my.out, (u32[]){b->native, il_offset(b->il)}, 2);
    ends[BOUNDARIES] = my.out.size;
    for (u32 n = 0; n < body[4]; n++)
        for (u32 child = nodes[n].child; child && child < body[4]; child = nodes[child].sibling) parents[child] = n;
    for (u32 n = 0; n < body[4]; n++) put(&my.out, (u32[]){method_id(nodes[n].method), parents[n], il_offset(nodes[n].il)}, 3);
    ends[NODES] = my.out.size;
    for (Mapping *m = mappings; m < mappings + body[5]; m++) put(&my.out, (u32[]){m->native, m->node, il_offset(m->il)}, 3);
    ends[MAPPINGS] = my.out.size;
    free(parents);
    LOCK();
    for (int table = BODIES; table < TABLES; table++)
        append(&tables[table].bytes, my.out.data + ends[table - 1], ends[table] - ends[table - 1]);
    UNLOCK();
}

/* A failure may pass through here as a C++ exception. Names are asked for last, so that they cannot sway the code. */
static int on_compile(void *jit, Compiler *compiler, MethodInfo *info, u32 flags, void **code, u32 *size) {
    my.compiler = compiler;
    my.decisions.size = my.boundaries.size = my.nodes.size = my.mappings.size = my.known.size = my.out.size = 0;
    hook(&compiler->callbacks[release->decision], on_decision, &real_decision);
    hook(&compiler->callbacks[release->boundaries], on_boundaries, &real_boundaries);
    hook(&compiler->callbacks[release->mappings], on_mappings, &real_mappings);
    int result = real_compile(jit, compiler, info, flags, code, size);
    if (!result) keep(info, *size);
    return result;
}

static void write_record(void) {
    u32 header[2 + TABLES] = {1, release->dotnet};
    FILE *file = OPEN_RECORD();
    if (!file) return;
    for (int table = 0; table < TABLES; table++) header[2 + table] = (u32)tables[table].bytes.size;
    fwrite("ILFATREC", 1, 8, file);
    fwrite(header, 1, sizeof header, file);
    for (int table = 0; table < TABLES; table++)
        if (header[2 + table]) fwrite(tables[table].bytes.data, 1, header[2 + table], file);
    fclose(file);
}

static void *real_export(const char *name) {
    void *library = OPEN_JIT();
    if (!library) abort();
    return dlsym(library, name);
}

EXPORT void jitStartup(void *host) { ((void (*)(void *))real_export("jitStartup"))(host); }

EXPORT void *getJit(void) {
    void ***jit = ((void ***(*)(void))real_export("getJit"))();
    u32 guid[4];
    LOCK();
    if (jit && !release) {
        ((void (*)(void *, u32 *))(*jit)[2])(jit, guid);
        for (size_t n = 0; n < sizeof releases / sizeof *releases; n++)
            if (releases[n].guid == guid[0]) release = &releases[n];
        if (release) {
            memcpy(real_table, *jit, sizeof real_table);
            real_compile = real_table[0];
            real_table[0] = on_compile;
            *jit = real_table;
            atexit(write_record);
        }
    }
    UNLOCK();
    return jit;
}
