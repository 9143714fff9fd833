/* send DEVICE PAGES: registers PAGES pages through rdma-core, first plainly and then with relaxed
 * ordering. From each region it sends two Ethernet frames, which lie across its first and its last
 * page boundary, and prints them in hexadecimal. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>

enum { PAGE = 4096, FRAME = 1000, DEADLINE_SECONDS = 10 };

/* To 02:00:00:00:00:01, with the EtherType for local experiments. */
static const unsigned char HEADER[] = {2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 0x88, 0xb5};

#define CHECK(condition)                                                       \
    do {                                                                       \
        if (!(condition)) {                                                    \
            fprintf(stderr, "send: not %s (errno %d)\n", #condition, errno);   \
            exit(1);                                                           \
        }                                                                      \
    } while (0)

static struct ibv_context *open_device(const char *name)
{
    struct ibv_device **device = ibv_get_device_list(NULL);
    CHECK(device);
    while (*device && strcmp(ibv_get_device_name(*device), name))
        device++;
    CHECK(*device);
    return ibv_open_device(*device);
}

static struct ibv_qp *open_queue(struct ibv_pd *pd, struct ibv_cq *cq)
{
    struct ibv_qp_init_attr wanted = {
        .qp_type = IBV_QPT_RAW_PACKET,
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 16, .max_send_sge = 1},
        .sq_sig_all = 1,
    };
    struct ibv_qp *qp = ibv_create_qp(pd, &wanted);
    CHECK(qp);
    struct ibv_qp_attr next = {.qp_state = IBV_QPS_INIT, .port_num = 1};
    CHECK(!ibv_modify_qp(qp, &next, IBV_QP_STATE | IBV_QP_PORT));
    next.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &next, IBV_QP_STATE));
    next.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &next, IBV_QP_STATE));
    return qp;
}

static void send_across(struct ibv_qp *qp, struct ibv_mr *region, size_t boundary)
{
    unsigned char *frame = (unsigned char *)region->addr + boundary - FRAME / 2;
    CHECK(getrandom(frame, FRAME, GRND_INSECURE) == FRAME);
    memcpy(frame, HEADER, sizeof HEADER);

    struct ibv_sge data = {.addr = (uintptr_t)frame, .length = FRAME, .lkey = region->lkey};
    struct ibv_send_wr request = {.opcode = IBV_WR_SEND, .sg_list = &data, .num_sge = 1}, *bad;
    CHECK(!ibv_post_send(qp, &request, &bad));
    struct ibv_wc completion;
    time_t deadline = time(NULL) + DEADLINE_SECONDS;
    int polled;
    while (!(polled = ibv_poll_cq(qp->send_cq, 1, &completion)))
        CHECK(time(NULL) < deadline);
    CHECK(polled == 1 && completion.status == IBV_WC_SUCCESS);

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
    struct ibv_qp *qp = open_queue(pd, cq);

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
