/* What the hook needs from the compiler and the system: atomics, thread-locals, zeroed pages, thread exit.
 * Nothing here may use Python's allocators, which would call the hook again. */

#include <Python.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#endif

/* Loads acquire and stores release. On x86 both are plain moves. */
#if defined(_MSC_VER) && !defined(__clang__)

#define THREAD_LOCAL __declspec(thread)
#define HOT static __forceinline
#define COLD static __declspec(noinline)

HOT int64_t load(int64_t *at) { return ReadAcquire64(at); }
HOT void store(int64_t *at, int64_t value) { WriteRelease64(at, value); }
HOT void add_shared(int64_t *at, int64_t value) { InterlockedExchangeAdd64(at, value); }
HOT void *load_pointer(void **at) { return ReadPointerAcquire(at); }
HOT void store_pointer(void **at, void *value) { WritePointerRelease(at, value); }
HOT int replace_pointer(void **at, void *old, void *value)
{
    return InterlockedCompareExchangePointer(at, value, old) == old;
}

#else

#define THREAD_LOCAL __thread
#define HOT static inline __attribute__((always_inline))
#define COLD static __attribute__((noinline, cold))

HOT int64_t load(int64_t *at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); }
HOT void store(int64_t *at, int64_t value) { __atomic_store_n(at, value, __ATOMIC_RELEASE); }
HOT void add_shared(int64_t *at, int64_t value) { __atomic_fetch_add(at, value, __ATOMIC_ACQ_REL); }
HOT void *load_pointer(void **at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); }
HOT void store_pointer(void **at, void *value) { __atomic_store_n(at, value, __ATOMIC_RELEASE); }
HOT int replace_pointer(void **at, void *old, void *value)
{
    return __atomic_compare_exchange_n(at, &old, value, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

#endif

/* For a figure with one writer: other threads may read it, and no locked instruction is paid for. */
HOT void add_own(int64_t *at, int64_t value) { store(at, load(at) + value); }

/* Zeroed memory that becomes resident only where it is written. It stays out of malloc's heap, which a block that
 * is never freed would keep from shrinking; but AddressSanitizer checks the bounds of malloc's blocks alone. */
#if defined(HAVE_MMAP) && !defined(__SANITIZE_ADDRESS__)

#include <sys/mman.h>

static void *pages_new(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (pages == MAP_FAILED)
        return NULL;
#ifdef MADV_NOHUGEPAGE
    madvise(pages, size, MADV_NOHUGEPAGE);
#endif
    return pages;
}

static void pages_free(void *pages, size_t size) { munmap(pages, size); }

#else

static void *pages_new(size_t size) { return calloc(1, size); }
static void pages_free(void *pages, size_t Py_UNUSED(size)) { free(pages); }

#endif

/* A thread that has called exit_key_set(value) calls the key's callback with that value as it ends. */
#ifdef _WIN32

#define EXIT_CALLBACK WINAPI
static DWORD exit_key;
static int exit_key_create(PFLS_CALLBACK_FUNCTION callback)
{
    return (exit_key = FlsAlloc(callback)) != FLS_OUT_OF_INDEXES;
}
static void exit_key_set(void *value) { FlsSetValue(exit_key, value); }

#else

#define EXIT_CALLBACK
static pthread_key_t exit_key;
static int exit_key_create(void (*callback)(void *)) { return pthread_key_create(&exit_key, callback) == 0; }
static void exit_key_set(void *value) { pthread_setspecific(exit_key, value); }

#endif
