/* send LINK PEER: hands LINK a frame for each line of standard input, as ../offloads/frames.h
 * describes it. The frame's checksum is still to be filled in, and with mss= it is to be segmented.
 * Prints a line for each frame that PEER receives, with its VLAN tag and its bytes. */
#include <linux/virtio_net.h>

#include "../offloads/frames.h"

/* A virtio_net_hdr in front of the frame asks the kernel for the offloads. */
static void send_with_offloads(int fd, const struct frame *frame, const struct frame_spec *spec)
{
    bool tcp = spec->protocol == IPPROTO_TCP, ipv6 = spec->from.address_len == 16;
    struct virtio_net_hdr header = {
        .flags = VIRTIO_NET_HDR_F_NEEDS_CSUM,
        .hdr_len = frame->len - spec->data_len,
        .gso_size = spec->mss,
        .csum_start = frame->l4_offset,
        .csum_offset = tcp ? TCP_CHECKSUM_AT : UDP_CHECKSUM_AT,
    };
    if (spec->mss && tcp)
        header.gso_type = ipv6 ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
    else if (spec->mss)
        header.gso_type = VIRTIO_NET_HDR_GSO_UDP_L4;
    struct iovec parts[] = {{&header, sizeof header}, {frame->start, frame->len}};
    CHECK(sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0) > 0);
}

/* Prints the next frame that has the MAC addresses of `sent`, and returns its length. */
static int print_next_frame(int fd, const struct frame *sent)
{
    for (;;) {
        unsigned char bytes[MAX_FRAME];
        /* The kernel takes the tag out of a frame, and reports it here. */
        _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct tpacket_auxdata))];
        struct iovec part = {bytes, sizeof bytes};
        struct msghdr message = {
            .msg_iov = &part, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control,
        };
        int len = recvmsg(fd, &message, 0);
        struct cmsghdr *header = CMSG_FIRSTHDR(&message);
        CHECK(len >= ETH_HLEN && header && header->cmsg_type == PACKET_AUXDATA);
        if (memcmp(bytes, sent->start, 2 * ETH_ALEN))
            continue;
        struct tpacket_auxdata metadata;
        memcpy(&metadata, CMSG_DATA(header), sizeof metadata);
        printf("%04x:%d ", metadata.tp_vlan_tpid, metadata.tp_vlan_tci);
        for (int at = 0; at < len; at++)
            printf("%02x", bytes[at]);
        putchar('\n');
        return len;
    }
}

int main(int count, char **arguments)
{
    CHECK(count == 3);
    const char *link = arguments[1], *peer = arguments[2];
    int receiver = open_packet_socket(peer, ETH_P_ALL), sender = open_packet_socket(link, 0), on = 1;
    CHECK(!setsockopt(receiver, SOL_PACKET, PACKET_AUXDATA, &on, sizeof on));
    CHECK(!setsockopt(sender, SOL_PACKET, PACKET_VNET_HDR, &on, sizeof on));

    alarm(DEADLINE_SECONDS);
    for (char line[256]; fgets(line, sizeof line, stdin);) {
        struct frame_spec spec = parse_frame_spec(line, peer);
        struct frame frame;
        spec.partial_checksum = true;
        build_frame(&frame, &spec);
        send_with_offloads(sender, &frame, &spec);
        int headers_len = frame.len - spec.data_len;
        for (int missing = spec.data_len; missing > 0;)
            missing -= print_next_frame(receiver, &frame) - headers_len;
    }
    return 0;
}
