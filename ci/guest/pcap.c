/* Makes and lists pcap files on the host, without using any code of the model.
 *
 *   pcap make COUNT   writes COUNT distinct frames of 60 to 1,514 bytes to standard output
 *   pcap list         reads a pcap file in host byte order, and prints each frame in hexadecimal */
#include <arpa/inet.h>
#include <stdint.h>
#include <string.h>

#include "check.h"

enum { MIN_FRAME = 60, MAX_FRAME = 1514, SNAP_LEN = 65535, LINKTYPE_ETHERNET = 1 };

struct file_header {
    uint32_t magic;
    uint16_t major, minor;
    uint32_t reserved[2], snap_len, link_type;
};

struct record_header {
    uint32_t seconds, fraction, captured_len, original_len;
};

static void make(uint32_t count)
{
    /* To 02:00:00:00:00:01, with the EtherType for local experiments. */
    static const unsigned char ETHERNET[] = {2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5};
    struct file_header file = {0xa1b2c3d4, 2, 4, {0, 0}, SNAP_LEN, LINKTYPE_ETHERNET};
    CHECK(fwrite(&file, sizeof file, 1, stdout) == 1);
    srandom(1);
    for (uint32_t n = 0; n < count; n++) {
        uint32_t len = MIN_FRAME + n * 7 % (MAX_FRAME - MIN_FRAME + 1), number = htonl(n);
        unsigned char frame[MAX_FRAME];
        for (uint32_t at = 0; at < len; at++)
            frame[at] = random();
        memcpy(frame, ETHERNET, sizeof ETHERNET);
        memcpy(frame + sizeof ETHERNET, &number, sizeof number);
        struct record_header record = {0, n, len, len};
        CHECK(fwrite(&record, sizeof record, 1, stdout) == 1 && fwrite(frame, len, 1, stdout) == 1);
    }
}

static void list(void)
{
    struct file_header file;
    struct record_header record;
    size_t header_len;
    CHECK(fread(&file, sizeof file, 1, stdin) == 1);
    while ((header_len = fread(&record, 1, sizeof record, stdin))) {
        CHECK(header_len == sizeof record);
        for (uint32_t at = 0; at < record.captured_len; at++) {
            int byte = getchar();
            CHECK(byte != EOF);
            printf("%02x", byte);
        }
        putchar('\n');
    }
}

int main(int count, char **arguments)
{
    if (count == 3 && !strcmp(arguments[1], "make")) {
        make(atoi(arguments[2]));
    } else {
        CHECK(count == 2 && !strcmp(arguments[1], "list"));
        list();
    }
    CHECK(!fflush(stdout));
    return 0;
}
