/* receive LINK PEER: sends a frame from PEER for each input line of the form `FRAME => OUTCOME`. It
 * compares the outcome with what LINK's driver hands to the stack, as the kernel's tracepoint
 * napi_gro_receive_entry shows it. frames.h describes FRAME.
 *
 * An outcome is `dropped`, or some of queue=, hash=, checksum= and stripped=. `hash=same` asks for
 * the hash of the line before. */
#include <signal.h>

#include "frames.h"

#define TRACING "/sys/kernel/tracing"

/* Each case is recognised by its frame's length. The stack's own frames are all shorter. */
enum { FIRST_LEN = 300, LEN_STEP = 8 };
enum { MAX_CASES = 64, MAX_LINE = 1024 };

static struct test_case {
    char frame[MAX_LINE], expected[MAX_LINE];
    /* The outcome, with a space on both sides of each word. It is empty until the frame arrives. */
    char actual[MAX_LINE];
    unsigned long hash;
} cases[MAX_CASES];
static int case_count;
static volatile sig_atomic_t timed_out;

static void add_case(const char *line)
{
    CHECK(case_count < MAX_CASES);
    struct test_case *added = &cases[case_count++];
    const char *arrow = strstr(line, " => ");
    CHECK(arrow && sscanf(arrow, " => %1023[^\n]", added->expected) == 1);
    memcpy(added->frame, line, arrow - line);
}

static void send_frames(const char *link, const char *peer)
{
    int fd = open_packet_socket(peer, 0);
    for (int n = 0; n < case_count; n++) {
        struct frame_spec spec = parse_frame_spec(cases[n].frame, link);
        struct frame frame;
        /* The first build has no payload, and so measures the headers. */
        build_frame(&frame, &spec);
        spec.data_len = FIRST_LEN + n * LEN_STEP - frame.len;
        build_frame(&frame, &spec);
        CHECK(send(fd, frame.start, frame.len, 0) == frame.len);
    }
}

/* The number after `label` in a line of the trace. */
static unsigned long trace_field(const char *event, const char *label)
{
    const char *found = strstr(event, label);
    CHECK(found);
    return strtoul(found + strlen(label), NULL, 0);
}

static void record_arrival(const char *event, const char *link)
{
    /* Indexed by the skb's ip_summed: CHECKSUM_NONE, _UNNECESSARY, _COMPLETE and _PARTIAL. */
    static const char *const CHECKSUM[] = {"unverified", "good", "summed", "partial"};
    char device[32], stripped[24] = "none";
    snprintf(device, sizeof device, " dev=%s ", link);
    if (!strstr(event, device))
        return;
    /* The traced length lacks the Ethernet header, and the tag if that was stripped. */
    int len = trace_field(event, " len=") + ETH_HLEN + 4;
    if (len < FIRST_LEN)
        return;
    int n = (len - FIRST_LEN) / LEN_STEP;
    CHECK(n < case_count);
    struct test_case *arrived = &cases[n];
    if (*arrived->actual) {
        fprintf(stderr, "arrived twice: %s\n", arrived->frame);
        exit(1);
    }
    if (trace_field(event, " vlan_tagged="))
        snprintf(stripped, sizeof stripped, "%lu", trace_field(event, " vlan_tci="));
    arrived->hash = trace_field(event, " hash=");
    snprintf(arrived->actual, sizeof arrived->actual, " queue=%lu hash=0x%08lx checksum=%s stripped=%s ",
             trace_field(event, " queue_mapping=") - 1, arrived->hash,
             CHECKSUM[trace_field(event, " ip_summed=") % 4], stripped);
}

static bool is_awaited(int n)
{
    return !*cases[n].actual && strcmp(cases[n].expected, "dropped");
}

static void on_alarm(int signal)
{
    timed_out = signal;
}

static void await_arrivals(FILE *trace, const char *link)
{
    char event[MAX_LINE];
    /* Without SA_RESTART, the alarm makes a blocked read fail. */
    CHECK(!sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL));
    alarm(DEADLINE_SECONDS);
    for (int n = 0; n < case_count; n++)
        while (is_awaited(n) && !timed_out && fgets(event, sizeof event, trace))
            record_arrival(event, link);
}

/* Reports a case whose outcome is not the expected one. No arrival has the word `dropped`. */
static bool passed(int n)
{
    const struct test_case *checked = &cases[n];
    if (is_awaited(n)) {
        fprintf(stderr, "never arrived: %s\n", checked->frame);
        return false;
    }
    const char *rest = checked->expected;
    char word[64], wanted[80];
    for (int used; *checked->actual && sscanf(rest, "%63s%n", word, &used) == 1; rest += used) {
        if (!strcmp(word, "hash=same")) {
            CHECK(n > 0 && *cases[n - 1].actual);
            snprintf(word, sizeof word, "hash=0x%08lx", cases[n - 1].hash);
        }
        snprintf(wanted, sizeof wanted, " %s ", word);
        if (!strstr(checked->actual, wanted)) {
            fprintf(stderr, "%s: expected %s, not%s\n", checked->frame, word, checked->actual);
            return false;
        }
    }
    return true;
}

int main(int count, char **arguments)
{
    CHECK(count == 3);
    const char *link = arguments[1], *peer = arguments[2];
    for (char line[MAX_LINE]; fgets(line, sizeof line, stdin);)
        add_case(line);
    CHECK(case_count > 0);
    /* The card takes frames in order, so it has dealt with all of them once this one has arrived. */
    add_case("other => stripped=none");

    /* Opening `trace` for writing discards the earlier events. */
    FILE *earlier = fopen(TRACING "/trace", "w"), *trace = fopen(TRACING "/trace_pipe", "r");
    CHECK(earlier && trace);
    send_frames(link, peer);
    await_arrivals(trace, link);

    int failures = 0;
    for (int n = 0; n < case_count; n++)
        failures += !passed(n);
    return failures != 0;
}
