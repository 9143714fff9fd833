/*
 * DPDK's mlx5 burst functions on queues in plain memory, and the program's entry point.
 *
 * The queues are filled in as DPDK's own set-up does for a ConnectX-6 Dx, with each choice made
 * in its favour: no offload but fast free, one memory region, an uncached doorbell (which saves a
 * fence), and the burst functions called without ethdev in between.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include <bus_driver.h>
#include <rte_version.h>

#include "mlx5_rx.h"
#include "mlx5_rxtx.h"
#include "mlx5_tx.h"

#define BURST 32
#define HUGEPAGE (2u << 20)
#define ARENA (16 * HUGEPAGE)
#define KEY 0x123456
#define RQN 0xc00
#define SQN 0x800

/* These three are declared again in src/card/memory.rs. */
struct ring {
	volatile void *start, *doorbell_record;
	uint32_t entries, stride;
};

struct queue {
	struct ring wq, cq;
	uint32_t number;
};

struct layout {
	struct queue receive, send;
	uint64_t *doorbell;
	uint64_t first_address, end_address;
	uint32_t key;
};

struct port {
	eth_rx_burst_t receive;
	eth_tx_burst_t send;
	struct mlx5_rxq_data *rxq;
	struct mlx5_txq_data *txq;
	struct rte_mempool *pool;
	char *mapping, *unused, *end;
	uint32_t key_generation;
};

static const struct variant {
	const char *name;
	eth_rx_burst_t receive;
	eth_tx_burst_t send;
} variants[] = {
	{"vector, none_empw", mlx5_rx_burst_vec, mlx5_tx_burst_none_empw},
	{"vector, none", mlx5_rx_burst_vec, mlx5_tx_burst_none},
	{"vector, i_empw", mlx5_rx_burst_vec, mlx5_tx_burst_i_empw},
	{"scalar, none_empw", mlx5_rx_burst, mlx5_tx_burst_none_empw},
	{"scalar, none", mlx5_rx_burst, mlx5_tx_burst_none},
	{"scalar, i_empw", mlx5_rx_burst, mlx5_tx_burst_i_empw},
};

static void require(bool holds, const char *step)
{
	if (!holds) {
		fprintf(stderr, "vs-dpdk: DPDK cannot %s\n", step);
		exit(1);
	}
}

/* Zeroed memory. DPDK normally runs on hugepages, so this comes from transparent ones. */
static void *arena_alloc(struct port *port, size_t len, size_t align)
{
	char *start = RTE_PTR_ALIGN_CEIL(port->unused, align);

	port->unused = start + len;
	require(port->unused <= port->end, "fit its queues and buffers into the arena");
	return start;
}

static struct ring make_ring(struct port *port, uint32_t entries, uint32_t stride)
{
	void *start = arena_alloc(port, (size_t)entries * stride, 4096);

	return (struct ring){start, arena_alloc(port, 64, 128), entries, stride};
}

static struct ring make_cq(struct port *port, uint32_t entries)
{
	struct ring ring = make_ring(port, entries, sizeof(struct mlx5_cqe));
	volatile struct mlx5_cqe *cqes = ring.start;

	for (uint32_t i = 0; i < entries; i++)
		cqes[i].op_own = MLX5_CQE_INVALIDATE | MLX5_CQE_OWNER_MASK;
	return ring;
}

static void make_pool(struct port *port, uint32_t ring, struct layout *layout)
{
	const unsigned int cache = RTE_MEMPOOL_CACHE_MAX_SIZE, count = 2 * ring + 2 * cache;
	struct rte_pktmbuf_pool_private sizes = {.mbuf_data_room_size = RTE_MBUF_DEFAULT_BUF_SIZE};
	struct rte_mempool *pool = rte_mempool_create_empty(
		"packets", count, sizeof(struct rte_mbuf) + RTE_MBUF_DEFAULT_BUF_SIZE, cache,
		sizeof(sizes), SOCKET_ID_ANY,
		RTE_MEMPOOL_F_SP_PUT | RTE_MEMPOOL_F_SC_GET | RTE_MEMPOOL_F_NO_IOVA_CONTIG);

	require(pool != NULL, "create a mempool");
	rte_pktmbuf_pool_init(pool, &sizes);
	size_t len = (size_t)(count + 1) * (pool->header_size + pool->elt_size + pool->trailer_size);
	char *memory = arena_alloc(port, len, 4096);

	require(rte_mempool_populate_iova(pool, memory, RTE_BAD_IOVA, len, NULL, NULL) == (int)count,
		"fill its mempool");
	rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
	port->pool = pool;
	layout->key = KEY;
	layout->first_address = (uintptr_t)memory;
	layout->end_address = (uintptr_t)memory + len;
}

/* A queue's memory-region cache, as it is after the pool has been looked up once. */
static struct mlx5_mr_ctrl primed_mr_cache(struct port *port, const struct layout *layout)
{
	return (struct mlx5_mr_ctrl){
		.dev_gen_ptr = &port->key_generation,
		.cache[0] = {layout->first_address, layout->end_address, RTE_BE32(KEY)},
		.cache_bh.len = 2, /* The first entry is a sentinel. */
	};
}

static void make_rxq(struct port *port, uint32_t ring, bool compressed, struct layout *layout)
{
	struct mlx5_rxq_data *rxq = arena_alloc(port, sizeof(struct mlx5_rxq_ctrl), 64);
	struct rte_mbuf **elts = arena_alloc(port, (ring + MLX5_VPMD_DESCS_PER_LOOP) * sizeof(*elts), 64);
	bool doubled = compressed && port->receive == mlx5_rx_burst;
	struct queue queue = {
		make_ring(port, ring, sizeof(struct mlx5_wqe_data_seg)),
		make_cq(port, ring << doubled),
		RQN,
	};

	require(rte_pktmbuf_alloc_bulk(port->pool, elts, ring) == 0, "fill its receive ring");
	for (uint32_t i = 0; i < ring; i++)
		elts[i]->pkt_len = elts[i]->data_len = RTE_MBUF_DEFAULT_DATAROOM;
	for (uint32_t i = 0; i < MLX5_VPMD_DESCS_PER_LOOP; i++)
		elts[ring + i] = &rxq->fake_mbuf;
	rxq->fake_mbuf.data_off = RTE_PKTMBUF_HEADROOM;
	rxq->fake_mbuf.nb_segs = 1;
	rte_mbuf_refcnt_set(&rxq->fake_mbuf, 1);
	memcpy(&rxq->mbuf_initializer, RTE_PTR_ADD(&rxq->fake_mbuf, offsetof(struct rte_mbuf, rearm_data)),
	       sizeof(rxq->mbuf_initializer));

	rxq->elts = (void *)elts;
	rxq->elts_n = rte_log2_u32(ring);
	rxq->wqes = queue.wq.start;
	rxq->rq_db = queue.wq.doorbell_record;
	rxq->rq_repl_thresh = MLX5_VPMD_RXQ_RPLNSH_THRESH(ring);
	rxq->cqes = queue.cq.start;
	rxq->cqe_n = rte_log2_u32(queue.cq.entries);
	rxq->cq_db = queue.cq.doorbell_record;
	rxq->mcqe_format = MLX5_CQE_RESP_FORMAT_HASH;
	rxq->byte_mask = UINT32_MAX;
	rxq->mp = port->pool;
	rxq->mr_ctrl = primed_mr_cache(port, layout);
	mlx5_rxq_initialize(rxq);
	port->rxq = rxq;
	layout->receive = queue;
}

static void make_txq(struct port *port, uint32_t ring, struct layout *layout)
{
	struct mlx5_txq_data *txq = arena_alloc(port, sizeof(*txq) + ring * sizeof(txq->elts[0]), 64);
	struct mlx5_proc_priv *process = arena_alloc(port, sizeof(*process) + sizeof(process->uar_table[0]), 64);
	bool inlines = port->send == mlx5_tx_burst_i_empw;
	/* Two WQEBBs are the least that hold a whole frame, which keeps the ring small in the cache. */
	uint32_t wqebbs = inlines ? 2 * ring : ring;
	uint32_t cqes = rte_align32pow2(ring / MLX5_TX_COMP_THRESH + 1 + MLX5_TX_COMP_THRESH_INLINE_DIV);
	struct queue queue = {make_ring(port, wqebbs, MLX5_WQE_SIZE), make_cq(port, cqes), SQN};

	txq->elts_n = rte_log2_u32(ring);
	txq->elts_s = ring;
	txq->elts_m = ring - 1;
	txq->wqe_n = rte_log2_u32(wqebbs);
	txq->wqe_s = wqebbs;
	txq->wqe_m = wqebbs - 1;
	txq->wqe_thres = wqebbs / MLX5_TX_COMP_THRESH_INLINE_DIV;
	txq->wqes = (void *)queue.wq.start;
	txq->wqes_end = txq->wqes + wqebbs;
	txq->qp_db = (volatile uint32_t *)queue.wq.doorbell_record + MLX5_SND_DBR;
	txq->qp_num_8s = SQN << 8;
	txq->cqe_n = rte_log2_u32(cqes);
	txq->cqe_s = cqes;
	txq->cqe_m = cqes - 1;
	txq->cqes = queue.cq.start;
	txq->cq_db = queue.cq.doorbell_record;
	txq->fcqs = arena_alloc(port, cqes * sizeof(*txq->fcqs), 64);
	txq->db_nc = 1;
	txq->fast_free = 1;
	txq->offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
	txq->mr_ctrl = primed_mr_cache(port, layout);
	if (inlines) {
		txq->inlen_send = MLX5_ESEG_MIN_INLINE_SIZE + MLX5_WQE_DSEG_SIZE + MLX5_WQE_SIZE;
		txq->inlen_empw = MLX5_DSEG_MIN_INLINE_SIZE + MLX5_WQE_SIZE;
	}
	layout->doorbell = process->uar_table[0].db = arena_alloc(port, 128, 128);
	rte_eth_devices[txq->port_id].process_private = process;
	port->txq = txq;
	layout->send = queue;
}

static void start(char *lcores)
{
	char *arguments[] = {
		"vs-dpdk", "--no-pci", "--no-huge", "--no-shconf", "--no-telemetry", "-m", "16",
		"--log-level=error", "--lcores", lcores,
	};

	/* --no-pci leaves this bus, on which DPDK would find a real card's subfunctions. */
	rte_bus_unregister(rte_bus_find_by_name("auxiliary"));
	require(rte_eal_init(RTE_DIM(arguments), arguments) >= 0, "start");
	mlx5_set_ptype_table();
}

/* Only one port may be open at a time. */
static struct port *open_port(uint32_t variant, uint32_t ring, bool compressed, struct layout *layout)
{
	struct port *port = calloc(1, sizeof(*port));
	char *mapping = mmap(NULL, ARENA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(port != NULL && mapping != MAP_FAILED, "get memory");
	madvise(mapping, ARENA, MADV_HUGEPAGE);
	port->mapping = mapping;
	port->unused = RTE_PTR_ALIGN_CEIL(mapping, HUGEPAGE);
	port->end = mapping + ARENA;
	port->receive = variants[variant].receive;
	port->send = variants[variant].send;
	make_pool(port, ring, layout);
	make_rxq(port, ring, compressed, layout);
	make_txq(port, ring, layout);
	return port;
}

static void close_port(struct port *port)
{
	rte_mempool_free(port->pool);
	munmap(port->mapping, ARENA);
	free(port);
}

/* One iteration of the application's loop, as in src/ours.rs. Returns the bytes that it saw. */
static size_t dpdk_forward_burst(struct port *port)
{
	struct rte_mbuf *burst[BURST];
	uint16_t count = port->receive(port->rxq, burst, BURST);
	size_t bytes = 0;

	if (count == 0)
		return 0;
#pragma GCC unroll 4 /* as rustc does by itself */
	for (size_t i = 0; i < count; i++)
		bytes += rte_pktmbuf_pkt_len(burst[i]);
	port->send(port->txq, burst, count);
	return bytes;
}

static const char *variant_name(uint32_t variant)
{
	return variant < RTE_DIM(variants) ? variants[variant].name : NULL;
}

/* Declared again in src/dpdk.rs. */
struct harness {
	const char *(*version)(void);
	const char *(*variant_name)(uint32_t);
	void (*start)(char *);
	struct port *(*open)(uint32_t, uint32_t, bool, struct layout *);
	size_t (*forward_burst)(struct port *);
	void (*close)(struct port *);
};

int peer_main(const struct harness *);

int main(void)
{
	static const struct harness harness = {
		rte_version, variant_name, start, open_port, dpdk_forward_burst, close_port,
	};

	return peer_main(&harness);
}
