// What tests use to control and inspect the fake driver.
#include "fake.h"

#include <stdarg.h>
#include <sys/eventfd.h>

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
long live[RESOURCES], statistics[STATISTICS];
__thread enum bypass bypass;

extern struct entry __start_entries[], __stop_entries[];

static long misuses;

void unlock(const int *unused) { pthread_mutex_unlock(&mutex); }

int count_call(struct entry *entry)
{
	if (bypass)
		return 0;
	entry->calls++;
	if (entry->failures == 0 || entry->skip-- > 0)
		return 0;
	if (entry->failures > 0)
		entry->failures--;
	return entry->code;
}

// Reports what would be undefined behaviour on a real driver.
void report_misuse(const char *format, ...)
{
	char text[256];
	va_list args;
	va_start(args, format);
	vsnprintf(text, sizeof text, format, args);
	va_end(args);
	fprintf(stderr, "CUDA fake driver: misuse: %s\n", text);
	misuses++;
}

long get_setting(const char *name, long fallback)
{
	const char *text = getenv(name);
	return text && *text ? atol(text) : fallback;
}

// The driver opens descriptors when a feature is first used, and never closes them.
void open_descriptor_once(bool *opened)
{
	if (!*opened)
		*opened = eventfd(0, EFD_CLOEXEC) >= 0;
}

static struct entry *find_entry(const char *name)
{
	for (struct entry *entry = __start_entries; entry < __stop_entries; entry++)
		if (strcmp(entry->name, name) == 0)
			return entry;
	return NULL;
}

// Returns NULL after the last.
const char *fake_function(long index)
{
	return index < __stop_entries - __start_entries ? __start_entries[index].name : NULL;
}

// Returns -1 for an unknown function.
long fake_calls(const char *name)
{
	LOCK();
	struct entry *entry = find_entry(name);
	return entry ? entry->calls : -1;
}

bool fake_fail(const char *name, long skip, long failures, long code)
{
	LOCK();
	struct entry *entry = find_entry(name);
	if (entry) {
		entry->skip = skip;
		entry->failures = failures;
		entry->code = code;
	}
	return entry;
}

void fake_live(long counts[RESOURCES])
{
	LOCK();
	memcpy(counts, live, sizeof live);
}

void fake_statistics(long counts[STATISTICS])
{
	LOCK();
	memcpy(counts, statistics, sizeof statistics);
}

long fake_take_misuses(void)
{
	LOCK();
	long count = misuses;
	misuses = 0;
	return count;
}

// Exempts this thread's calls from counts and failures, or their work from delays and holds too.
void fake_bypass(enum bypass mode) { bypass = mode; }

// CUDA_FAKE_FAIL=name:code fails every call of a function, in a process that no test controls.
__attribute__((constructor)) static void read_failure(void)
{
	const char *text = getenv("CUDA_FAKE_FAIL");
	char name[64];
	long code;
	if (text && *text && (sscanf(text, "%63[^:]:%ld", name, &code) != 2 || !fake_fail(name, 0, -1, code))) {
		fprintf(stderr, "CUDA fake driver: CUDA_FAKE_FAIL=%s is not FUNCTION:CODE\n", text);
		exit(2);
	}
}
