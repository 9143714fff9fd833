/* Opens two raw-packet queue pairs on the only RDMA device, to which Linux gives the two affinities.
 * Each sends one frame that no rule of ours matches, which is left to the kernel's interfaces, and
 * three that a rule leads to the first queue pair. Succeeds if those six arrive intact. */
#include <assert.h>
#include <infiniband/verbs.h>
#include <string.h>
#include <time.h>

enum { FRAME = 100, EACH = 4, SENT = 2 * EACH, WANTED = SENT - 2, DEADLINE_SECONDS = 10 };

static const unsigned char OURS[6] = {2, 0, 0, 0, 0, 1};
static struct {
    unsigned char out[SENT][FRAME], in[WANTED][2 * FRAME];
} memory;

static struct ibv_qp *create_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
    struct ibv_qp_init_attr attributes = {.qp_type = IBV_QPT_RAW_PACKET, .send_cq = cq, .recv_cq = cq};
    attributes.cap = (struct ibv_qp_cap){SENT, SENT, 1, 1, 0};
    struct ibv_qp *pair = ibv_create_qp(pd, &attributes);
    assert(pair);
    for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr to = {.qp_state = state, .port_num = 1};
        assert(!ibv_modify_qp(pair, &to, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0)));
    }
    return pair;
}

static void post_receives_and_add_rule(struct ibv_qp *pair, uint32_t key)
{
    for (int n = 0; n < WANTED; n++) {
        struct ibv_sge room = {(uintptr_t)memory.in[n], sizeof memory.in[n], key};
        struct ibv_recv_wr request = {.wr_id = n, .sg_list = &room, .num_sge = 1}, *bad;
        assert(!ibv_post_recv(pair, &request, &bad));
    }
    struct {
        struct ibv_flow_attr head;
        struct ibv_flow_spec_eth match;
    } rule = {
        .head = {.size = sizeof rule, .num_of_specs = 1, .port = 1},
        .match = {.type = IBV_FLOW_SPEC_ETH, .size = sizeof rule.match},
    };
    memcpy(rule.match.val.dst_mac, OURS, sizeof OURS);
    memset(rule.match.mask.dst_mac, 0xff, sizeof OURS);
    assert(ibv_create_flow(pair, &rule.head));
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    assert(devices && devices[0] && !devices[1]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    assert(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 2 * SENT, NULL, NULL, 0);
    assert(pd && cq);
    struct ibv_mr *region = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE);
    assert(region);
    struct ibv_qp *pairs[] = {create_qp(pd, cq), create_qp(pd, cq)};
    post_receives_and_add_rule(pairs[0], region->lkey);

    for (int n = 0; n < SENT; n++) {
        unsigned char *frame = memory.out[n];
        memset(frame, n, FRAME);
        memcpy(frame, OURS, sizeof OURS);
        frame[5] += n % EACH == 0;
        /* A local source address, and the EtherType for local experiments. */
        memcpy(frame + 6, "\2\0\0\0\0\3\x88\xb5", 8);
        struct ibv_sge data = {(uintptr_t)frame, FRAME, region->lkey};
        struct ibv_send_wr request = {.opcode = IBV_WR_SEND, .sg_list = &data, .num_sge = 1}, *bad;
        assert(!ibv_post_send(pairs[n / EACH], &request, &bad));
    }

    unsigned seen = 0;
    time_t deadline = time(NULL) + DEADLINE_SECONDS;
    while (__builtin_popcount(seen) < WANTED) {
        struct ibv_wc done;
        assert(time(NULL) < deadline);
        if (ibv_poll_cq(cq, 1, &done) != 1)
            continue;
        assert(done.status == IBV_WC_SUCCESS && done.byte_len == FRAME);
        int n = memory.in[done.wr_id][FRAME - 1];
        assert(n < SENT && n % EACH && !memcmp(memory.in[done.wr_id], memory.out[n], FRAME));
        seen |= 1u << n;
    }
    /* The kernel destroys every object as the process ends. */
    return 0;
}
