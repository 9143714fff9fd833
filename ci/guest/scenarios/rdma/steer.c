/* steer DEVICE: writes receive rules with rdma-core's software steering, sends a frame for each
 * through a loopback plug, and checks its queue, its tag and the counters. It does so again after
 * deleting rules, and after adding them anew. It prints how many frames matched no rule. */
#include <endian.h>
#include <infiniband/mlx5dv.h>

#include "verbs.h"

enum { FRAME = 128, BUFFERS = 16, QUEUES = 3, FLOWS = 400, COUNTERS = 2 };
/* The destinations of a frame, besides a queue. Only firmware's table leads to the last queue. */
enum { BY_FIRMWARE = QUEUES - 1, DROPPED, MISSED };
/* In match parameters, as in mlx5_ifc.h: the three parts, and the bytes of a header's fields. */
enum { OUTER = 0, MISC = 0x40, INNER = 0x80, PARAMETERS = 0xc0 };
enum { SMAC = 0, TYPE = 6, DMAC = 8, VLAN = 0xe, PROTOCOL = 0x10, FLAGS = 0x12, TCP_PORTS = 0x14, TTL = 0x1b };
enum { UDP_PORTS = 0x1c, SOURCE = 0x20, DESTINATION = 0x30, VNI = MISC + 0x14 };
enum { TCP = 6, UDP = 17, CUSTOMER_TAG = 0x8000, FRAGMENT = 0x2000, VERSION_SHIFT = 9 };
/* Each kind of flow has a matcher, with this priority. */
enum kind { IPV4, IPV6, PARTIAL, ETHERNET, TUNNEL, FRAGMENT4, FRAGMENT6, KINDS };

static const uint64_t TEST_MAC = 0x02005e000001;

struct parameters {
    size_t size;
    unsigned char bytes[PARAMETERS];
};

struct flow {
    enum kind kind;
    unsigned char frame[FRAME];
    struct parameters mask, value;
    struct mlx5dv_dr_action *tag;
    struct mlx5dv_dr_rule *rule;
};

static struct flow flows[FLOWS];
static struct {
    unsigned char sent[FRAME], received[QUEUES][BUFFERS][FRAME];
} memory;
static struct ibv_mr *region;
static struct ibv_cq_ex *receive_cq;
static struct ibv_qp *queues[QUEUES];
static struct mlx5dv_dr_matcher *matchers[KINDS];
static struct mlx5dv_dr_action *destinations[MISSED], *counting[COUNTERS];
static uint64_t counted[COUNTERS], missed;

static void put(unsigned char *at, int length, uint64_t value)
{
    for (; length--; value >>= 8)
        at[length] = value;
}

/* Puts a field into a frame, and has the flow's rule match it under a mask. */
static void field(struct flow *flow, unsigned char *at, int parameter, int length, uint64_t value,
                  uint64_t mask)
{
    put(at, length, value);
    put(flow->mask.bytes + parameter, length, mask);
    put(flow->value.bytes + parameter, length, value & mask);
}

/* Matches header flags. For the IP version, rdma-core wants the value itself as the mask. */
static void flags(struct flow *flow, int part, unsigned value)
{
    put(flow->mask.bytes + part + FLAGS, 2, value);
    put(flow->value.bytes + part + FLAGS, 2, value);
}

/* Matches the EtherType and the fragment bit too, as our driver's rules do. */
static void match_type_and_fragment(struct flow *flow, unsigned char *type, unsigned value)
{
    field(flow, type, TYPE, 2, value, -1);
    flow->mask.bytes[FLAGS] |= FRAGMENT >> 8;
}

/* Fills in the EtherType at `type` and what follows it. Returns the IP header. */
static unsigned char *ipv4_udp(struct flow *flow, unsigned char *type)
{
    unsigned char *ip = type + 2;
    long length = flow->frame + FRAME - ip;
    put(type, 6, 0x080045000000 | length);
    put(ip + 8, 2, 64 << 8 | UDP);
    put(ip + 24, 2, length - 20);
    return ip;
}

static void five_tuple(struct flow *flow, unsigned char *ip, int part, unsigned n)
{
    flags(flow, part, 4 << VERSION_SHIFT);
    field(flow, ip + 9, part + PROTOCOL, 1, UDP, -1);
    field(flow, ip + 12, part + SOURCE + 12, 4, 0x0a000000 | (random() & 0xffffff), -1);
    field(flow, ip + 16, part + DESTINATION + 12, 4, 0xc0000200 | n % 7, -1);
    field(flow, ip + 20, part + UDP_PORTS, 4, (random() & 0xffff) << 16 | n, -1);
}

static void describe(struct flow *flow, unsigned n)
{
    static const enum kind KIND[] = {
        IPV4, IPV6, IPV4, PARTIAL, IPV4, IPV6, IPV4, ETHERNET, IPV4, TUNNEL, IPV6, FRAGMENT4, FRAGMENT6,
    };
    unsigned char *frame = flow->frame, *ip = frame + 14;
    flow->kind = KIND[n % (sizeof KIND / sizeof *KIND)];
    flow->mask.size = flow->value.size = PARAMETERS;
    put(frame, 6, TEST_MAC);
    put(frame + 6, 6, TEST_MAC + 1);
    switch (flow->kind) {
    case IPV4:
        five_tuple(flow, ipv4_udp(flow, frame + 12), OUTER, n);
        match_type_and_fragment(flow, frame + 12, 0x0800);
        break;
    case IPV6:
        /* Few destinations and sources, so that rules share their first entries. */
        put(frame + 12, 8, 0x86dd600000000000 | (FRAME - 54));
        flags(flow, OUTER, 6 << VERSION_SHIFT);
        field(flow, ip + 6, PROTOCOL, 1, TCP, -1);
        field(flow, ip + 8, SOURCE, 8, 0x20010db800010000 | n % 13, -1);
        field(flow, ip + 16, SOURCE + 8, 8, 0x0102030405060708, -1);
        field(flow, ip + 24, DESTINATION, 8, 0x20010db800020000, -1);
        field(flow, ip + 32, DESTINATION + 8, 8, 0x1112131415161700 | n % 2, -1);
        field(flow, ip + 40, TCP_PORTS, 4, (random() & 0xffff) << 16 | n, -1);
        ip[52] = 5 << 4;
        match_type_and_fragment(flow, frame + 12, 0x86dd);
        break;
    case FRAGMENT4:
        /* The type is the one behind a VLAN tag. */
        put(frame + 12, 4, 0x81000007);
        ip = ipv4_udp(flow, frame + 16);
        ip[6] = 0x20;
        flags(flow, OUTER, 4 << VERSION_SHIFT | FRAGMENT);
        field(flow, ip + 12, SOURCE + 12, 4, 0x0b000000 | n, -1);
        match_type_and_fragment(flow, frame + 16, 0x0800);
        break;
    case FRAGMENT6:
        put(ip, 8, 0x6000000000002c40 | (FRAME - 54) << 16);
        put(ip + 40, 4, UDP << 24 | 1);
        flags(flow, OUTER, 6 << VERSION_SHIFT | FRAGMENT);
        field(flow, ip + 8, SOURCE, 8, 0x20010db800030000 | n, -1);
        match_type_and_fragment(flow, frame + 12, 0x86dd);
        break;
    case PARTIAL:
        ipv4_udp(flow, frame + 12);
        flags(flow, OUTER, 4 << VERSION_SHIFT);
        field(flow, ip + 8, TTL, 1, 0x40 | n % 16, 0xf0);
        field(flow, ip + 16, DESTINATION + 12, 4, 0xac000000 | n << 12 | (random() & 0xfff), 0xfffff000);
        field(flow, ip + 22, UDP_PORTS + 2, 2, 0x8000 | (random() & 0xfff), 0xfff0);
        break;
    case ETHERNET:
        field(flow, frame + 6, SMAC, 6, TEST_MAC + 2 + n, -1);
        put(frame + 12, 2, 0x8100);
        flags(flow, OUTER, CUSTOMER_TAG);
        field(flow, frame + 14, VLAN, 2, 3 << 13 | n, -1);
        ipv4_udp(flow, frame + 16);
        break;
    default:
        ipv4_udp(flow, frame + 12);
        put(ip + 22, 2, 4789);
        ip[28] = 8;
        field(flow, ip + 32, VNI, 3, 0x120000 | n, -1);
        five_tuple(flow, ipv4_udp(flow, ip + 48), INNER, n);
    }
}

static int destination_of(unsigned n)
{
    return n % MISSED;
}

/* Two flows in five have a counter. */
static int counter_of(unsigned n)
{
    return n % 5;
}

static struct mlx5dv_dr_matcher *matcher(struct mlx5dv_dr_table *table, int priority, int parts,
                                         struct parameters *mask)
{
    struct mlx5dv_dr_matcher *made = mlx5dv_dr_matcher_create(table, priority, parts, (void *)mask);
    CHECK(made);
    return made;
}

static void add_rule(unsigned n)
{
    struct flow *flow = &flows[n];
    struct mlx5dv_dr_action *actions[3], **next = actions;
    if (destination_of(n) != DROPPED)
        *next++ = flow->tag;
    if (counter_of(n) < COUNTERS)
        *next++ = counting[counter_of(n)];
    *next++ = destinations[destination_of(n)];
    flow->rule = mlx5dv_dr_rule_create(matchers[flow->kind], (void *)&flow->value, next - actions, actions);
    CHECK(flow->rule);
}

static void delete_rule(unsigned n)
{
    CHECK(!mlx5dv_dr_rule_destroy(flows[n].rule));
    flows[n].rule = NULL;
}

static void post_buffer(int queue, unsigned char *buffer)
{
    struct ibv_sge data = {.addr = (uintptr_t)buffer, .length = FRAME, .lkey = region->lkey};
    struct ibv_recv_wr request = {.wr_id = data.addr, .sg_list = &data, .num_sge = 1}, *bad;
    CHECK(!ibv_post_recv(queues[queue], &request, &bad));
}

/* A frame that arrives against its rule shows up in the place of the next that is awaited. */
static void probe(unsigned n)
{
    int destination = flows[n].rule ? destination_of(n) : MISSED;
    memcpy(memory.sent, flows[n].frame, FRAME);
    send_frame(queues[0], region, memory.sent, FRAME);
    missed += destination == MISSED;
    if (destination != MISSED && counter_of(n) < COUNTERS)
        counted[counter_of(n)]++;
    if (destination >= QUEUES)
        return;
    time_t deadline = time(NULL) + DEADLINE_SECONDS;
    while ((errno = ibv_start_poll(receive_cq, &(struct ibv_poll_cq_attr){0})))
        CHECK(errno == ENOENT && time(NULL) < deadline);
    unsigned char *buffer = (unsigned char *)receive_cq->wr_id;
    CHECK(receive_cq->status == IBV_WC_SUCCESS);
    /* A queue may strip a VLAN tag, so that only the end of the frame is compared. */
    CHECK(!memcmp(buffer + ibv_wc_read_byte_len(receive_cq) - 4, memory.sent + FRAME - 4, 4));
    CHECK((buffer - memory.received[0][0]) / sizeof memory.received[0] == (size_t)destination);
    CHECK(destination == BY_FIRMWARE || ibv_wc_read_flow_tag(receive_cq) == 0x100000 + n);
    ibv_end_poll(receive_cq);
    post_buffer(destination, buffer);
}

/* Sends a frame of each flow. The first flow is always delivered, so it is sent again at the end
 * to reveal a last frame that should not have arrived. */
static void probe_all(struct mlx5dv_dr_domain *domain)
{
    CHECK(!mlx5dv_dr_domain_sync(domain, MLX5DV_DR_DOMAIN_SYNC_FLAGS_SW));
    for (unsigned n = 0; n <= FLOWS; n++)
        probe(n % FLOWS);
}

static struct mlx5dv_devx_obj *open_counter(struct ibv_context *context, uint32_t *id)
{
    uint32_t alloc_flow_counter[4] = {htobe32(0x939 << 16)}, reply[4];
    struct mlx5dv_devx_obj *counter =
        mlx5dv_devx_obj_create(context, alloc_flow_counter, sizeof alloc_flow_counter, reply, sizeof reply);
    CHECK(counter);
    *id = reply[2];
    return counter;
}

static uint64_t packets(struct mlx5dv_devx_obj *counter, uint32_t id)
{
    uint32_t query_flow_counter[8] = {htobe32(0x93b << 16), [7] = id};
    uint64_t reply[4];
    CHECK(!mlx5dv_devx_obj_query(counter, query_flow_counter, sizeof query_flow_counter, reply, sizeof reply));
    return be64toh(reply[2]);
}

int main(int count, char **arguments)
{
    CHECK(count == 3);
    int has_anchors = !strcmp(arguments[2], "anchors");
    struct ibv_context *context = open_device(arguments[1]);
    CHECK(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *sent = ibv_create_cq(context, 16, NULL, NULL, 0);
    receive_cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
        .cqe = QUEUES * BUFFERS, .wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_FLOW_TAG});
    CHECK(pd && sent && receive_cq);
    CHECK((region = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE)));
    for (int queue = 0; queue < QUEUES; queue++) {
        queues[queue] = open_queue(pd, sent, ibv_cq_ex_to_cq(receive_cq), BUFFERS);
        for (int buffer = 0; buffer < BUFFERS; buffer++)
            post_buffer(queue, memory.received[queue][buffer]);
    }

    /* Firmware owns the root. Its first rule hands our frames to software's table, and its second
     * takes those that come back. */
    struct mlx5dv_dr_domain *domain = mlx5dv_dr_domain_create(context, MLX5DV_DR_DOMAIN_TYPE_NIC_RX);
    CHECK(domain);
    struct mlx5dv_dr_table *root = mlx5dv_dr_table_create(domain, 0), *table = mlx5dv_dr_table_create(domain, 1);
    CHECK(root && table);
    struct parameters any_mac = {.size = PARAMETERS}, our_mac = any_mac;
    put(any_mac.bytes + DMAC, 6, -1);
    put(our_mac.bytes + DMAC, 6, TEST_MAC);
    struct mlx5dv_dr_action *root_actions[] = {
        mlx5dv_dr_action_create_dest_table(table),
        mlx5dv_dr_action_create_dest_ibv_qp(queues[BY_FIRMWARE]),
    };
    struct mlx5dv_dr_matcher *root_matchers[2];
    struct mlx5dv_dr_rule *root_rules[2];
    for (int n = 0; n < 2; n++) {
        root_matchers[n] = matcher(root, n, 1, &any_mac);
        CHECK((root_rules[n] = mlx5dv_dr_rule_create(root_matchers[n], (void *)&our_mac, 1, &root_actions[n])));
    }

    for (int queue = 0; queue < BY_FIRMWARE; queue++)
        CHECK((destinations[queue] = mlx5dv_dr_action_create_dest_ibv_qp(queues[queue])));
    destinations[BY_FIRMWARE] = mlx5dv_dr_action_create_dest_root_table(root, 1);
    CHECK(!!destinations[BY_FIRMWARE] == has_anchors);
    /* Without a steering anchor nothing leads back to the root, so those frames go to its queue. */
    if (!has_anchors)
        CHECK((destinations[BY_FIRMWARE] = mlx5dv_dr_action_create_dest_ibv_qp(queues[BY_FIRMWARE])));
    CHECK((destinations[DROPPED] = mlx5dv_dr_action_create_drop()));
    struct mlx5dv_devx_obj *counters[COUNTERS];
    uint32_t ids[COUNTERS];
    for (int n = 0; n < COUNTERS; n++) {
        counters[n] = open_counter(context, &ids[n]);
        CHECK((counting[n] = mlx5dv_dr_action_create_flow_counter(counters[n], 0)));
    }

    for (unsigned n = 0; n < FLOWS; n++) {
        struct flow *flow = &flows[n];
        describe(flow, n);
        put(flow->frame + FRAME - 4, 4, n);
        CHECK((flow->tag = mlx5dv_dr_action_create_tag(0x100000 + n)));
        if (!matchers[flow->kind])
            matchers[flow->kind] = matcher(table, flow->kind, 7, &flow->mask);
        add_rule(n);
    }
    probe_all(domain);
    for (unsigned n = 1; n < FLOWS; n++)
        if (n % 3)
            delete_rule(n);
    probe_all(domain);
    /* The new rules get the memory of the old. */
    CHECK(!mlx5dv_dr_domain_sync(domain, MLX5DV_DR_DOMAIN_SYNC_FLAGS_MEM));
    for (unsigned n = FLOWS - 1; n; n--)
        if (n % 3)
            add_rule(n);
    probe_all(domain);
    for (int n = 0; n < COUNTERS; n++)
        CHECK(packets(counters[n], ids[n]) == counted[n]);
    printf("%lu\n", missed);

    for (unsigned n = 0; n < FLOWS; n++) {
        delete_rule(n);
        CHECK(!mlx5dv_dr_action_destroy(flows[n].tag));
    }
    for (int kind = 0; kind < KINDS; kind++)
        CHECK(!mlx5dv_dr_matcher_destroy(matchers[kind]));
    for (int destination = 0; destination < MISSED; destination++)
        CHECK(!mlx5dv_dr_action_destroy(destinations[destination]));
    for (int n = 0; n < 2; n++)
        CHECK(!mlx5dv_dr_rule_destroy(root_rules[n]) && !mlx5dv_dr_matcher_destroy(root_matchers[n]) &&
              !mlx5dv_dr_action_destroy(root_actions[n]));
    CHECK(!mlx5dv_dr_table_destroy(table) && !mlx5dv_dr_table_destroy(root));
    CHECK(!mlx5dv_dr_domain_destroy(domain));
    /* The kernel releases the rest. */
    return 0;
}
