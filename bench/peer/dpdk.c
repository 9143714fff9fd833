/*
 * DPDK's mlx5 burst functions on queues in plain memory, and the program's entry point.
 *
 * DPDK's own code parses the device arguments, sets up the queues and selects the burst functions,
 * for a card with the capabilities of a ConnectX-6 Dx. This file stands in for the steps that need
 * firmware: it makes the rings as mlx5_devx.c does, and the keys. Each choice is made in DPDK's
 * favour: no offload but fast free, one memory region, an uncached doorbell (which saves a fence),
 * and the burst functions called without ethdev in between.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include <bus_driver.h>
#include <rte_kvargs.h>
#include <rte_malloc.h>
#include <rte_version.h>

#include "mlx5_rx.h"
#include "mlx5_rxtx.h"
#include "mlx5_tx.h"

#define BURST 32
#define HUGEPAGE (2u << 20)
#define HEAP (32 * HUGEPAGE)
#define POOL_KEY 0x123456
#define MPRQ_KEY 0x654321
#define RQN 0xc00
#define SQN 0x800

/* These five are declared again in src/card/memory.rs. */
struct ring {
	volatile void *start, *doorbell_record;
	uint32_t entries, stride;
};

struct mkey {
	uint64_t first_address, end_address;
	uint32_t key;
};

struct queue {
	struct ring wq, cq;
	struct mkey mkey;
	uint32_t number;
};

struct strides {
	uint32_t count, size;
	bool index_in_mini_cqe;
};

struct layout {
	struct queue receive, send;
	struct strides strides;
	uint64_t *doorbell;
};

struct port {
	eth_rx_burst_t receive;
	eth_tx_burst_t send;
	/* These two also serve as the device's arrays of queues. */
	struct mlx5_rxq_data *rxq;
	struct mlx5_txq_data *txq;
	struct mlx5_rxq_priv *rxq_priv;
	struct rte_mempool *pool;
	struct rte_eth_dev *dev;
	struct mlx5_priv *priv;
	void *allocations[32];
	unsigned int allocated;
};

/* The socket ID under which DPDK knows the heap that start() gives it. */
static int heap;

static void require(bool holds, const char *step)
{
	if (!holds) {
		fprintf(stderr, "vs-dpdk: DPDK cannot %s\n", step);
		exit(1);
	}
}

/* Zeroed memory that lasts until the port is closed. */
static void *allocate(struct port *port, size_t len, size_t align)
{
	void *start = rte_zmalloc_socket(NULL, len, align, heap);

	require(start != NULL && port->allocated < RTE_DIM(port->allocations),
		"fit its queues and buffers into its heap");
	return port->allocations[port->allocated++] = start;
}

static struct ring make_ring(struct port *port, uint32_t entries, uint32_t stride)
{
	void *start = allocate(port, (size_t)entries * stride, 4096);

	return (struct ring){start, allocate(port, 128, 128), entries, stride};
}

static struct ring make_cq(struct port *port, uint32_t entries)
{
	struct ring ring = make_ring(port, rte_align32pow2(entries), sizeof(struct mlx5_cqe));
	volatile struct mlx5_cqe *cqes = ring.start;

	for (uint32_t i = 0; i < ring.entries; i++)
		cqes[i].op_own = MLX5_CQE_INVALIDATE | MLX5_CQE_OWNER_MASK;
	return ring;
}

/* A mempool in one piece of memory, whose bounds go into `mkey`. */
static struct rte_mempool *make_mempool(struct port *port, const char *name, uint32_t count,
					uint32_t size, uint32_t cache, struct mkey *mkey)
{
	struct rte_mempool *pool = rte_mempool_create_empty(
		name, count, size, cache, sizeof(struct rte_pktmbuf_pool_private), heap,
		RTE_MEMPOOL_F_SP_PUT | RTE_MEMPOOL_F_SC_GET | RTE_MEMPOOL_F_NO_IOVA_CONTIG);

	require(pool != NULL, "create a mempool");
	size_t len = (size_t)(count + 1) * (pool->header_size + pool->elt_size + pool->trailer_size);
	char *memory = allocate(port, len, 4096);

	require(rte_mempool_populate_iova(pool, memory, RTE_BAD_IOVA, len, NULL, NULL) == (int)count,
		"fill a mempool");
	mkey->first_address = (uintptr_t)memory;
	mkey->end_address = (uintptr_t)memory + len;
	return pool;
}

static struct mkey make_packet_pool(struct port *port, uint32_t ring)
{
	const uint32_t cache = RTE_MEMPOOL_CACHE_MAX_SIZE;
	struct rte_pktmbuf_pool_private sizes = {.mbuf_data_room_size = RTE_MBUF_DEFAULT_BUF_SIZE};
	struct mkey mkey = {.key = POOL_KEY};

	port->pool = make_mempool(port, "packets", 2 * ring + 2 * cache,
				  sizeof(struct rte_mbuf) + RTE_MBUF_DEFAULT_BUF_SIZE, cache, &mkey);
	rte_pktmbuf_pool_init(port->pool, &sizes);
	rte_mempool_obj_iter(port->pool, rte_pktmbuf_init, NULL);
	return mkey;
}

static void init_mprq_buffer(struct rte_mempool *pool, void *strides, void *object,
			     unsigned int index __rte_unused)
{
	struct mlx5_mprq_buf *buffer = object;

	buffer->mp = pool;
	buffer->refcnt = 1;
	for (uint32_t i = 0; i < ((struct strides *)strides)->count; i++) {
		buffer->shinfos[i].free_cb = mlx5_mprq_buf_free_cb;
		buffer->shinfos[i].fcb_opaque = buffer;
	}
}

/*
 * The buffers of a striding RQ, as mlx5_mprq_alloc_mp() makes them. Small frames are copied out, so
 * one for each WQE and the queue's spare one are enough.
 */
static struct mkey make_mprq_pool(struct port *port, struct strides *strides)
{
	struct mlx5_rxq_data *rxq = port->rxq;
	struct mkey mkey = {.key = MPRQ_KEY};
	uint32_t size = sizeof(struct mlx5_mprq_buf) + RTE_PKTMBUF_HEADROOM +
			strides->count * (sizeof(struct rte_mbuf_ext_shared_info) + strides->size);

	rxq->mprq_mp = make_mempool(port, "mprq", RTE_BIT32(rxq->elts_n) + 1, size, 0, &mkey);
	rte_mempool_obj_iter(rxq->mprq_mp, init_mprq_buffer, strides);
	return mkey;
}

/* Leaves a queue's memory-region cache as it is after the key has been looked up once. */
static void prime_mr_cache(struct mlx5_mr_ctrl *cache, struct mkey mkey)
{
	struct mr_cache_entry entry = {mkey.first_address, mkey.end_address, rte_cpu_to_be_32(mkey.key)};

	cache->cache[0] = (*cache->cache_bh.table)[cache->cache_bh.len++] = entry;
}

/* What probing a card leaves behind, as far as the set-up of a queue reads it. */
static void make_device(struct port *port, const char *devargs)
{
	struct rte_eth_dev_data *data = allocate(port, sizeof(*data), 64);
	struct mlx5_priv *priv = allocate(port, sizeof(*priv), 64);
	struct mlx5_dev_ctx_shared *sh = allocate(port, sizeof(*sh), 64);
	struct mlx5_kvargs_ctrl arguments = {.kvlist = rte_kvargs_parse(devargs, NULL)};

	sh->cdev = allocate(port, sizeof(*sh->cdev), 64);
	sh->cdev->config.devx = 1;
	sh->cdev->config.hca_attr.log_max_wq_sz = 15;
	sh->cdev->config.hca_attr.eth_net_offloads = 1;
	sh->cdev->config.hca_attr.wqe_inline_mode = MLX5_CAP_INLINE_MODE_NOT_REQUIRED;
	sh->dev_cap.mps = MLX5_MPW_ENHANCED;
	sh->dev_cap.cqe_comp = 1;
	sh->dev_cap.mprq.enabled = 1;
	sh->dev_cap.mprq.log_min_stride_size = 6;
	sh->dev_cap.mprq.log_max_stride_size = 13;
	sh->dev_cap.mprq.log_min_stride_num = 3;
	sh->dev_cap.mprq.log_max_stride_num = 16;
	sh->dev_cap.mprq.log_min_stride_wqe_size = MLX5_MPRQ_LOG_MIN_STRIDE_WQE_SIZE;

	data->dev_private = priv;
	data->mtu = RTE_ETHER_MTU;
	data->rx_queues = (void **)&port->rxq;
	data->dev_conf.txmode.offloads = RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
	priv->sh = sh;
	priv->dev_data = data;
	priv->rxqs_n = priv->txqs_n = 1;
	priv->rxq_privs = (void *)&port->rxq_priv;
	priv->txqs = (void *)&port->txq;
	port->priv = priv;
	port->dev = &rte_eth_devices[data->port_id];
	port->dev->data = data;

	require(arguments.kvlist != NULL && mlx5_port_args_config(priv, &arguments, &priv->config) == 0,
		"parse its device arguments");
	for (unsigned int i = 0; i < arguments.kvlist->count; i++)
		require(arguments.is_used[i], "use one of its device arguments");
	rte_kvargs_free(arguments.kvlist);
}

/* The CQ follows mlx5_rxq_create_devx_cq_resources(). */
static void make_rxq(struct port *port, uint32_t ring, struct mkey mkey, struct layout *layout)
{
	require(mlx5_rx_queue_setup(port->dev, 0, ring, heap, &(struct rte_eth_rxconf){0}, port->pool) == 0,
		"set up its receive queue");
	struct mlx5_rxq_data *rxq = port->rxq;
	bool striding = mlx5_rxq_mprq_enabled(rxq), compressed = port->priv->config.cqe_comp;
	bool scalar = mlx5_rxq_check_vec_support(rxq) < 0;
	struct ring wq = make_ring(port, RTE_BIT32(rxq->elts_n),
				   striding ? sizeof(struct mlx5_wqe_mprq) : sizeof(struct mlx5_wqe_data_seg));
	struct ring cq = make_cq(port, mlx5_rxq_cqe_num(rxq) << (compressed && scalar));

	layout->strides = (struct strides){0};
	if (striding) {
		layout->strides = (struct strides){
			RTE_BIT32(rxq->log_strd_num), RTE_BIT32(rxq->log_strd_sz), compressed && scalar,
		};
		mkey = make_mprq_pool(port, &layout->strides);
	}
	if (compressed) {
		rxq->byte_mask = UINT32_MAX;
		rxq->mcqe_format = layout->strides.index_in_mini_cqe ? MLX5_CQE_RESP_FORMAT_CSUM_STRIDX
								     : MLX5_CQE_RESP_FORMAT_HASH;
	}
	rxq->wqes = wq.start;
	rxq->rq_db = wq.doorbell_record;
	rxq->cqes = cq.start;
	rxq->cqe_n = rte_log2_u32(cq.entries);
	rxq->cq_db = cq.doorbell_record;
	prime_mr_cache(&rxq->mr_ctrl, mkey);
	require(rxq_alloc_elts(port->rxq_priv->ctrl) == 0 && mlx5_rxq_initialize(rxq) == 0,
		"fill its receive ring");
	layout->receive = (struct queue){wq, cq, mkey, RQN};
}

/* The rings follow mlx5_txq_devx_obj_new(). */
static void make_txq(struct port *port, uint32_t ring, struct mkey mkey, struct layout *layout)
{
	require(mlx5_tx_queue_setup(port->dev, 0, ring, heap, &(struct rte_eth_txconf){0}) == 0,
		"set up its send queue");
	struct mlx5_txq_data *txq = port->txq;
	struct mlx5_proc_priv *process = allocate(port, sizeof(*process) + sizeof(process->uar_table[0]), 64);
	uint32_t longest_wqe = MLX5_WQE_CSEG_SIZE + MLX5_WQE_ESEG_SIZE + sizeof(uint32_t) + txq->inlen_send;
	uint32_t wqebbs = ring * (RTE_ALIGN(longest_wqe, MLX5_WQE_SIZE) / MLX5_WQE_SIZE);
	uint32_t most = mlx5_dev_get_max_wq_size(port->priv->sh);
	struct ring wq = make_ring(port, rte_align32pow2(RTE_MIN(wqebbs, most)), MLX5_WQE_SIZE);
	struct ring cq = make_cq(port, ring / MLX5_TX_COMP_THRESH + 1 + MLX5_TX_COMP_THRESH_INLINE_DIV);

	txq->wqe_n = rte_log2_u32(wq.entries);
	txq->wqe_s = wq.entries;
	txq->wqe_m = wq.entries - 1;
	txq->wqe_thres = wq.entries / MLX5_TX_COMP_THRESH_INLINE_DIV;
	txq->wqes = (void *)wq.start;
	txq->wqes_end = txq->wqes + wq.entries;
	txq->qp_db = (volatile uint32_t *)wq.doorbell_record + MLX5_SND_DBR;
	txq->qp_num_8s = SQN << 8;
	txq->cqe_n = rte_log2_u32(cq.entries);
	txq->cqe_s = cq.entries;
	txq->cqe_m = cq.entries - 1;
	txq->cqes = cq.start;
	txq->cq_db = cq.doorbell_record;
	txq->fcqs = allocate(port, cq.entries * sizeof(*txq->fcqs), 64);
	txq->db_nc = 1;
	prime_mr_cache(&txq->mr_ctrl, mkey);
	layout->doorbell = process->uar_table[0].db = allocate(port, 128, 128);
	port->dev->process_private = process;
	layout->send = (struct queue){wq, cq, mkey, SQN};
}

/* DPDK normally runs on hugepages, so it gets a heap of transparent ones. */
static void make_heap(void)
{
	char *mapping = mmap(NULL, HEAP + HUGEPAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *memory = RTE_PTR_ALIGN_CEIL(mapping, HUGEPAGE);

	require(mapping != MAP_FAILED, "get memory");
	madvise(memory, HEAP, MADV_HUGEPAGE);
	require(rte_malloc_heap_create("queues") == 0 &&
		rte_malloc_heap_memory_add("queues", memory, HEAP, NULL, 0, HUGEPAGE) == 0,
		"create a heap");
	heap = rte_malloc_heap_get_socket("queues");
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
	make_heap();
	mlx5_set_ptype_table();
}

/* Only one port may be open at a time. */
static struct port *open_port(const char *devargs, uint32_t ring, struct layout *layout)
{
	struct port *port = calloc(1, sizeof(*port));

	require(port != NULL, "get memory");
	make_device(port, devargs);
	struct mkey pool = make_packet_pool(port, ring);

	make_rxq(port, ring, pool, layout);
	make_txq(port, ring, pool, layout);
	port->receive = mlx5_select_rx_function(port->dev);
	port->send = mlx5_select_tx_function(port->dev);
	require(port->send != NULL, "select a send function");
	return port;
}

static void close_port(struct port *port)
{
	rte_mempool_free(port->pool);
	rte_mempool_free(port->rxq->mprq_mp);
	/* DPDK's own functions for releasing a queue would go on to destroy its firmware objects. */
	mlx5_mr_btree_free(&port->rxq->mr_ctrl.cache_bh);
	mlx5_mr_btree_free(&port->txq->mr_ctrl.cache_bh);
	mlx5_free(port->rxq->rq_win_data);
	mlx5_free(port->rxq_priv->ctrl);
	mlx5_free(port->rxq_priv);
	mlx5_free(container_of(port->txq, struct mlx5_txq_ctrl, txq));
	while (port->allocated > 0)
		rte_free(port->allocations[--port->allocated]);
	port->dev->data = NULL;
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

/* Declared again in src/dpdk.rs. */
struct harness {
	const char *(*version)(void);
	void (*start)(char *);
	struct port *(*open)(const char *, uint32_t, struct layout *);
	size_t (*forward_burst)(struct port *);
	void (*close)(struct port *);
};

int peer_main(const struct harness *);

int main(void)
{
	static const struct harness harness = {
		rte_version, start, open_port, dpdk_forward_burst, close_port,
	};

	return peer_main(&harness);
}
