/* Builds test frames from descriptions such as `tcp to=10.0.0.2:80 vlan=5 bad=l4`, and opens packet
 * sockets. The scenarios `offloads` and `sending` share it.
 *
 *   tcp, udp, other           the IP protocol; `other` is experimental number 253
 *   from=, to=                ADDRESS:PORT, with an IPv6 address in brackets
 *   source=                   the source MAC address
 *   vlan=                     the TCI of an 802.1Q tag
 *   gre=1                     puts the packet into a GRE tunnel over IPv4
 *   bad=ip, bad=l4            makes that checksum wrong
 *   data=, mss=               the payload's length, and the segment size for TSO */
#pragma once

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdbool.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"

enum { MAX_FRAME = 8192, MAX_HEADERS = 128, DEADLINE_SECONDS = 60 };
enum { EXPERIMENTAL_PROTOCOL = 253, TCP_CHECKSUM_AT = 16, UDP_CHECKSUM_AT = 6 };

struct endpoint {
    unsigned char address[16];
    int address_len, port;
};

struct frame_spec {
    unsigned char destination_mac[ETH_ALEN], source_mac[ETH_ALEN];
    struct endpoint from, to;
    int protocol, vlan_tci, data_len, mss;
    bool tagged, gre, bad_ip_checksum, bad_l4_checksum;
    /* Leaves only the pseudo-header's sum in the TCP or UDP checksum, as CHECKSUM_PARTIAL does. */
    bool partial_checksum;
};

/* A frame is built from its payload outwards, so it ends where `buffer` ends. */
struct frame {
    unsigned char buffer[MAX_FRAME], *start;
    int len, l4_offset;
};

/* Opens a packet socket on an interface. It receives `ether_type`, or nothing if that is 0. */
static int open_packet_socket(const char *interface, int ether_type)
{
    int fd = socket(AF_PACKET, SOCK_RAW, 0);
    struct sockaddr_ll link = {
        .sll_family = AF_PACKET,
        .sll_protocol = htons(ether_type),
        .sll_ifindex = if_nametoindex(interface),
    };
    CHECK(fd >= 0 && link.sll_ifindex && !bind(fd, (struct sockaddr *)&link, sizeof link));
    return fd;
}

static void read_mac(const char *interface, unsigned char *mac)
{
    int fd = open_packet_socket(interface, 0);
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", interface);
    CHECK(!ioctl(fd, SIOCGIFHWADDR, &request) && !close(fd));
    memcpy(mac, request.ifr_hwaddr.sa_data, ETH_ALEN);
}

static struct endpoint parse_endpoint(const char *text)
{
    char address[64];
    bool ipv6 = *text == '[';
    struct endpoint endpoint = {.address_len = ipv6 ? 16 : 4};
    CHECK(sscanf(text, ipv6 ? "[%63[^]]]:%d" : "%63[^:]:%d", address, &endpoint.port) == 2);
    CHECK(inet_pton(ipv6 ? AF_INET6 : AF_INET, address, endpoint.address) == 1);
    return endpoint;
}

/* Parses the description of a frame that is addressed to the interface `receiver`. */
static struct frame_spec parse_frame_spec(const char *text, const char *receiver)
{
    struct frame_spec spec = {
        .source_mac = {2, 0, 0, 0, 0, 1},
        .from = parse_endpoint("10.0.0.1:1000"),
        .to = parse_endpoint("10.0.0.2:2000"),
    };
    read_mac(receiver, spec.destination_mac);
    unsigned char *mac = spec.source_mac;
    char word[80];
    for (int used; sscanf(text, "%79s%n", word, &used) == 1; text += used) {
        if (!strcmp(word, "tcp"))
            spec.protocol = IPPROTO_TCP;
        else if (!strcmp(word, "udp"))
            spec.protocol = IPPROTO_UDP;
        else if (!strcmp(word, "other"))
            spec.protocol = EXPERIMENTAL_PROTOCOL;
        else if (!strcmp(word, "gre=1"))
            spec.gre = true;
        else if (!strcmp(word, "bad=ip"))
            spec.bad_ip_checksum = true;
        else if (!strcmp(word, "bad=l4"))
            spec.bad_l4_checksum = true;
        else if (!strncmp(word, "from=", 5))
            spec.from = parse_endpoint(word + 5);
        else if (!strncmp(word, "to=", 3))
            spec.to = parse_endpoint(word + 3);
        else if (sscanf(word, "vlan=%d", &spec.vlan_tci) == 1)
            spec.tagged = true;
        else
            CHECK(sscanf(word, "data=%d", &spec.data_len) == 1 || sscanf(word, "mss=%d", &spec.mss) == 1 ||
                  sscanf(word, "source=%hhx:%hhx:%hhx:%hhx:%hhx:%hhx", mac, mac + 1, mac + 2, mac + 3,
                         mac + 4, mac + 5) == ETH_ALEN);
    }
    CHECK(spec.protocol && spec.from.address_len == spec.to.address_len);
    return spec;
}

/* Stores a big-endian number of `len` bytes. */
static void put(unsigned char *at, int len, uint32_t value)
{
    for (; len--; value >>= 8)
        at[len] = value;
}

/* Adds bytes to the ones' complement sum of RFC 1071. */
static uint32_t add_to_sum(uint32_t sum, const unsigned char *bytes, int len)
{
    for (int at = 0; at < len; at++)
        sum += bytes[at] << (at % 2 ? 0 : 8);
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return sum;
}

/* Puts `len` zeroes in front of the frame, and returns them. */
static unsigned char *push(struct frame *frame, int len)
{
    frame->len += len;
    frame->start -= len;
    return memset(frame->start, 0, len);
}

/* The protocol `other` gets a UDP header too, whose ports a card must not hash. */
static void push_l4(struct frame *frame, const struct frame_spec *spec)
{
    bool tcp = spec->protocol == IPPROTO_TCP;
    unsigned char *header = push(frame, tcp ? 20 : 8);
    put(header, 2, spec->from.port);
    put(header + 2, 2, spec->to.port);
    if (tcp) {
        /* The sequence number soon wraps, and under TSO only the last segment may keep FIN and PSH. */
        put(header + 4, 4, 0xfffff800);
        put(header + 8, 4, 1);
        put(header + 12, 2, 0x5019);
        put(header + 14, 2, 512);
    } else {
        put(header + 4, 2, frame->len);
    }
    uint32_t sum = add_to_sum(spec->protocol + frame->len, spec->from.address, spec->from.address_len);
    sum = add_to_sum(sum, spec->to.address, spec->to.address_len);
    if (!spec->partial_checksum)
        sum = ~add_to_sum(sum, header, frame->len);
    put(header + (tcp ? TCP_CHECKSUM_AT : UDP_CHECKSUM_AT), 2, sum ^ (spec->bad_l4_checksum ? 0x10 : 0));
}

static void push_ipv4(struct frame *frame, const unsigned char *source, const unsigned char *destination,
                      int protocol, bool bad_checksum)
{
    unsigned char *header = push(frame, 20);
    header[0] = 0x45;
    put(header + 2, 2, frame->len);
    /* The identification soon wraps under TSO. The flag is "don't fragment". */
    put(header + 4, 2, 0xfffe);
    put(header + 6, 2, 0x4000);
    header[8] = 64;
    header[9] = protocol;
    memcpy(header + 12, source, 4);
    memcpy(header + 16, destination, 4);
    put(header + 10, 2, ~add_to_sum(0, header, 20) ^ (bad_checksum ? 0x10 : 0));
}

static void push_ipv6(struct frame *frame, const struct frame_spec *spec)
{
    unsigned char *header = push(frame, 40);
    header[0] = 6 << 4;
    put(header + 4, 2, frame->len - 40);
    header[6] = spec->protocol;
    header[7] = 64;
    memcpy(header + 8, spec->from.address, 16);
    memcpy(header + 24, spec->to.address, 16);
}

static void build_frame(struct frame *frame, const struct frame_spec *spec)
{
    static const unsigned char TUNNEL_SOURCE[] = {10, 1, 1, 1}, TUNNEL_DESTINATION[] = {10, 1, 1, 2};
    CHECK(spec->data_len >= 0 && spec->data_len <= MAX_FRAME - MAX_HEADERS);
    frame->start = frame->buffer + MAX_FRAME;
    frame->len = 0;
    unsigned char *data = push(frame, spec->data_len);
    for (int at = 0; at < spec->data_len; at++)
        data[at] = 1 + at % 251;
    push_l4(frame, spec);
    int l4_len = frame->len;

    bool ipv6 = spec->from.address_len == 16;
    if (ipv6)
        push_ipv6(frame, spec);
    else
        push_ipv4(frame, spec->from.address, spec->to.address, spec->protocol, spec->bad_ip_checksum);
    put(push(frame, 2), 2, ipv6 ? ETH_P_IPV6 : ETH_P_IP);
    if (spec->gre) {
        /* A GRE header is two bytes of flags and the EtherType that is there already. */
        push(frame, 2);
        push_ipv4(frame, TUNNEL_SOURCE, TUNNEL_DESTINATION, IPPROTO_GRE, false);
        put(push(frame, 2), 2, ETH_P_IP);
    }
    if (spec->tagged)
        put(push(frame, 4), 4, (uint32_t)ETH_P_8021Q << 16 | spec->vlan_tci);
    memcpy(push(frame, ETH_ALEN), spec->source_mac, ETH_ALEN);
    memcpy(push(frame, ETH_ALEN), spec->destination_mac, ETH_ALEN);
    frame->l4_offset = frame->len - l4_len;
}
