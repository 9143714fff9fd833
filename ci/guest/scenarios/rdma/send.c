/* send DEVICE PAGES: registers PAGES pages through rdma-core, first plainly and then with relaxed
 * ordering. From each region it sends two Ethernet frames, which lie across its first and its last
 * page boundary, and prints them in hexadecimal. */
#include <sys/mman.h>
#include <sys/random.h>

#include "verbs.h"

enum { PAGE = 4096, FRAME = 1000 };

/* To 02:00:00:00:00:01, with the EtherType for local experiments. */
static const unsigned char HEADER[] = {2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5};

static void send_across(struct ibv_qp *qp, struct ibv_mr *region, size_t boundary)
{
    unsigned char *frame = (unsigned char *)region->addr + boundary - FRAME / 2;
    CHECK(getrandom(frame, FRAME, GRND_INSECURE) == FRAME);
    memcpy(frame, HEADER, sizeof HEADER);
    send_frame(qp, region, frame, FRAME);

    for (int at = 0; at < FRAME; at++)
        printf("%02x", frame[at]);
    putchar('\n');
}

int main(int count, char **arguments)
{
    CHECK(count == 3 && atoi(arguments[2]) > 2);
    size_t size = (size_t)atoi(arguments[2]) * PAGE;
    struct ibv_context *context = open_device(arguments[1]);
    CHECK(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 16, NULL, NULL, 0);
    CHECK(pd && cq);
    struct ibv_qp *qp = open_queue(pd, cq, cq, 0);

    for (int relaxed = 0; relaxed <= 1; relaxed++) {
        void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(memory != MAP_FAILED);
        unsigned access = IBV_ACCESS_LOCAL_WRITE | (relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0);
        struct ibv_mr *region = ibv_reg_mr(pd, memory, size, access);
        CHECK(region);
        send_across(qp, region, PAGE);
        send_across(qp, region, size - PAGE);
        CHECK(!ibv_dereg_mr(region));
        CHECK(!munmap(memory, size));
    }

    CHECK(!ibv_destroy_qp(qp));
    CHECK(!ibv_destroy_cq(cq));
    CHECK(!ibv_dealloc_pd(pd));
    CHECK(!ibv_close_device(context));
    return 0;
}
