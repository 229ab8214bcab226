/* A stand-in for libusb-1.0 whose devices are the virtual sticks of server.py.
 *
 * NCC_STANDIN_SOCKET names the server's Unix socket; without it the bus is empty. An open device has two connections.
 * One carries requests, bulk OUT transfers among them, in order. On the other the server pushes bulk IN transfers.
 * Devices and handles are never freed, since a host may close a handle while another thread reads from it.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

enum { LIST, OPEN, LISTEN, CONFIGURE, CLAIM, RELEASE, RESET, CLOSE, UPLOAD, WRITE };
enum { NO_DEVICE = -4, NOT_FOUND = -5, TIMEOUT = -7, OVERFLOW = -8, PIPE = -9, NOT_SUPPORTED = -12, STALLED = -100 };
enum { BOOTED_PRODUCT = 0xf63b, BULK_OUT = 0x01, BULK_IN = 0x81 };

struct device_descriptor {
    uint8_t length, type;
    uint16_t usb_version;
    uint8_t class, subclass, protocol, packet_bytes;
    uint16_t vendor, product, version;
    uint8_t manufacturer_text, product_text, serial_text, configuration_count;
};
struct extra { const unsigned char *data; int length; };
struct endpoint {
    uint8_t length, type, address, attributes;
    uint16_t packet_bytes;
    uint8_t interval, refresh, sync_address;
    struct extra extra;
};
struct setting {
    uint8_t length, type, interface, alternate, endpoint_count, class, subclass, protocol, text;
    const struct endpoint *endpoints;
    struct extra extra;
};
struct interface { const struct setting *settings; int setting_count; };
struct configuration {
    uint8_t length, type;
    uint16_t total_length;
    uint8_t interface_count, value, text, attributes, power;
    const struct interface *interfaces;
    struct extra extra;
};

struct listing { int32_t id, product, bus, port, packet_bytes; };

struct device {
    struct listing listing;
    struct sockaddr_un server;
    struct endpoint endpoints[2];
    struct setting setting;
    struct interface interface;
    struct configuration configuration;
    struct device *next;
};

struct handle {
    struct device *device;
    int requests, incoming;
    pthread_mutex_t request_lock, read_lock;
    int stalled;
    uint32_t unread_bytes; /* of the IN transfer that is being read */
    int ends_short;        /* its last packet is short, and so ends a read */
};

static struct device *known_devices;
static pthread_mutex_t known_devices_lock = PTHREAD_MUTEX_INITIALIZER;

/* Sockets */

static int receive_all(int fd, void *data, size_t size) {
    while (size) {
        ssize_t count = recv(fd, data, size, MSG_WAITALL);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return NO_DEVICE;
        data = (char *)data + count;
        size -= count;
    }
    return 0;
}

static int send_request(int fd, int32_t kind, int32_t argument, const void *data, size_t size) {
    int32_t header[] = {kind, argument, size};
    struct iovec parts[] = {{header, sizeof header}, {(void *)data, size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    while (parts[0].iov_len + parts[1].iov_len) {
        ssize_t count = sendmsg(fd, &message, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR) return NO_DEVICE;
        for (int i = 0; i < 2 && count > 0; i++) {
            size_t step = (size_t)count < parts[i].iov_len ? (size_t)count : parts[i].iov_len;
            parts[i].iov_base = (char *)parts[i].iov_base + step;
            parts[i].iov_len -= step;
            count -= step;
        }
    }
    return 0;
}

/* Connect and make a first request. Return the socket, or the error that the server answered. */
static int connect_with(const struct sockaddr_un *server, int kind, int argument, int32_t *reply) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (const struct sockaddr *)server, sizeof *server) || send_request(fd, kind, argument, NULL, 0) ||
        receive_all(fd, reply, sizeof *reply))
        *reply = NO_DEVICE;
    if (*reply >= 0) return fd;
    close(fd);
    return *reply;
}

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/* A deadline of 0 is none. Like libusb's synchronous calls, this sleeps through signals. */
static int wait_for(int fd, short events, int64_t deadline_ms) {
    struct pollfd watched = {fd, events, 0};
    for (;;) {
        int64_t left_ms = deadline_ms - now_ms();
        int ready = poll(&watched, 1, !deadline_ms ? -1 : left_ms > 0 ? left_ms : 0);
        if (ready >= 0) return ready ? 0 : TIMEOUT;
    }
}

/* The server says STALLED unasked, once, when the OUT endpoint stops taking data. */
static int ask(struct handle *handle, int kind, int argument, const void *data, size_t size) {
    pthread_mutex_lock(&handle->request_lock);
    int32_t reply = STALLED;
    int error = send_request(handle->requests, kind, argument, data, size);
    while (!error && reply == STALLED) {
        error = receive_all(handle->requests, &reply, sizeof reply);
        handle->stalled |= !error && reply == STALLED;
    }
    pthread_mutex_unlock(&handle->request_lock);
    return error ? error : reply;
}

/* Bulk transfers */

/* The boot ROM confirms each transfer. The link does not, which makes it several times as fast. */
static int write_bulk(struct handle *handle, const unsigned char *data, int size, int64_t deadline_ms) {
    int result = 0;
    if (handle->device->listing.product != BOOTED_PRODUCT) {
        result = ask(handle, UPLOAD, 0, data, size);
    } else {
        int32_t notice;
        pthread_mutex_lock(&handle->request_lock);
        handle->stalled |= recv(handle->requests, &notice, sizeof notice, MSG_DONTWAIT) > 0;
        if (!handle->stalled) result = send_request(handle->requests, WRITE, 0, data, size);
        pthread_mutex_unlock(&handle->request_lock);
    }
    if (result || !handle->stalled) return result;
    return handle->requests >= 0 && wait_for(handle->requests, POLLRDHUP, deadline_ms) ? TIMEOUT : NO_DEVICE;
}

/* As on the wire, a read ends at a short packet or a full buffer, and a packet that does not fit is an overflow. */
static int read_bulk(struct handle *handle, unsigned char *data, int size, int *count, int64_t deadline_ms) {
    uint32_t packet_bytes = handle->device->listing.packet_bytes;
    int fd = handle->incoming;
    if (fd < 0) return NO_DEVICE;
    while (*count < size) {
        if (!handle->unread_bytes) {
            if (wait_for(fd, POLLIN, deadline_ms)) return TIMEOUT;
            if (receive_all(fd, &handle->unread_bytes, sizeof handle->unread_bytes)) return NO_DEVICE;
            handle->ends_short = !handle->unread_bytes || handle->unread_bytes % packet_bytes;
        }
        uint32_t room = size - *count;
        uint32_t step = handle->unread_bytes <= room ? handle->unread_bytes : room - room % packet_bytes;
        if (!step && handle->unread_bytes) {
            unsigned char lost[1024];
            step = handle->unread_bytes < packet_bytes ? handle->unread_bytes : packet_bytes;
            handle->unread_bytes -= step;
            return receive_all(fd, lost, step) ? NO_DEVICE : OVERFLOW;
        }
        if (receive_all(fd, data + *count, step)) return NO_DEVICE;
        *count += step;
        handle->unread_bytes -= step;
        if (!handle->unread_bytes && handle->ends_short) break;
    }
    return 0;
}

int libusb_bulk_transfer(struct handle *handle, unsigned char endpoint, unsigned char *data, int size, int *count,
                         unsigned timeout_ms) {
    int64_t deadline_ms = timeout_ms ? now_ms() + timeout_ms : 0;
    int result = NOT_FOUND;
    *count = 0;
    if (endpoint == BULK_OUT) {
        result = write_bulk(handle, data, size, deadline_ms);
        *count = result ? 0 : size;
    } else if (endpoint == BULK_IN) {
        pthread_mutex_lock(&handle->read_lock);
        result = read_bulk(handle, data, size, count, deadline_ms);
        pthread_mutex_unlock(&handle->read_lock);
    }
    return result;
}

/* Devices */

static struct device *device_for(const struct sockaddr_un *server, struct listing listing) {
    pthread_mutex_lock(&known_devices_lock);
    struct device *device = known_devices;
    while (device && (memcmp(&device->listing, &listing, sizeof listing) || strcmp(device->server.sun_path, server->sun_path)))
        device = device->next;
    if (!device) {
        device = malloc(sizeof *device);
        *device = (struct device){
            listing,
            *server,
            {{7, 5, BULK_IN, 2, listing.packet_bytes}, {7, 5, BULK_OUT, 2, listing.packet_bytes}},
            {9, 4, 0, 0, 2, 0xff, 0, 0, 0, device->endpoints},
            {&device->setting, 1},
            {9, 2, 32, 1, 1, 0, 0x80, 250, &device->interface},
            known_devices,
        };
        known_devices = device;
    }
    pthread_mutex_unlock(&known_devices_lock);
    return device;
}

ssize_t libusb_get_device_list(void *context, struct device ***devices) {
    struct sockaddr_un server = {AF_UNIX};
    const char *path = getenv("NCC_STANDIN_SOCKET");
    int32_t count = 0;
    int fd = -1, found = 0;
    if (path && *path) {
        strncpy(server.sun_path, path, sizeof server.sun_path - 1);
        fd = connect_with(&server, LIST, 0, &count);
    }
    *devices = calloc(fd < 0 ? 1 : count + 1, sizeof **devices);
    for (struct listing listing; found < count && !receive_all(fd, &listing, sizeof listing); found++)
        (*devices)[found] = device_for(&server, listing);
    if (fd >= 0) close(fd);
    return found;
}

void libusb_free_device_list(struct device **devices, int unref) { free(devices); }
struct device *libusb_ref_device(struct device *device) { return device; }
void libusb_unref_device(struct device *device) {}
struct device *libusb_get_parent(struct device *device) { return NULL; }
uint8_t libusb_get_bus_number(struct device *device) { return device->listing.bus; }
uint8_t libusb_get_port_number(struct device *device) { return device->listing.port; }
uint8_t libusb_get_device_address(struct device *device) { return device->listing.id % 127 + 1; }
int libusb_get_device_speed(struct device *device) { return device->listing.packet_bytes == 512 ? 3 : 4; }

int libusb_get_port_numbers(struct device *device, uint8_t *ports, int size) {
    ports[0] = device->listing.port;
    return 1;
}

int libusb_get_device_descriptor(struct device *device, struct device_descriptor *descriptor) {
    uint16_t usb_version = device->listing.packet_bytes == 512 ? 0x200 : 0x300;
    *descriptor = (struct device_descriptor){18, 1, usb_version, 0, 0, 0, 64, 0x03e7, device->listing.product, 1, 1, 2, 3, 1};
    return 0;
}

int libusb_get_config_descriptor(struct device *device, uint8_t index, struct configuration **configuration) {
    *configuration = &device->configuration;
    return index ? NOT_FOUND : 0;
}

void libusb_free_config_descriptor(struct configuration *configuration) {}

/* Handles */

int libusb_open(struct device *device, struct handle **handle) {
    int32_t handle_id, reply;
    int requests = connect_with(&device->server, OPEN, device->listing.id, &handle_id);
    if (requests < 0) return requests;
    int incoming = connect_with(&device->server, LISTEN, handle_id, &reply);
    if (incoming < 0) {
        close(requests);
        return incoming;
    }
    *handle = malloc(sizeof **handle);
    **handle = (struct handle){device, requests, incoming, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
    return 0;
}

static void close_socket(int *fd, pthread_mutex_t *lock) {
    shutdown(*fd, SHUT_RDWR); /* wakes a thread that waits on it */
    pthread_mutex_lock(lock);
    close(*fd);
    *fd = -1;
    pthread_mutex_unlock(lock);
}

void libusb_close(struct handle *handle) {
    if (!handle) return;
    ask(handle, CLOSE, 0, NULL, 0);
    close_socket(&handle->requests, &handle->request_lock);
    close_socket(&handle->incoming, &handle->read_lock);
}

int libusb_set_configuration(struct handle *handle, int value) { return ask(handle, CONFIGURE, value, NULL, 0); }
int libusb_claim_interface(struct handle *handle, int interface) { return ask(handle, CLAIM, interface, NULL, 0); }
int libusb_release_interface(struct handle *handle, int interface) { return ask(handle, RELEASE, interface, NULL, 0); }
int libusb_reset_device(struct handle *handle) { return ask(handle, RESET, 0, NULL, 0); }
int libusb_kernel_driver_active(struct handle *handle, int interface) { return 0; }
int libusb_detach_kernel_driver(struct handle *handle, int interface) { return NOT_FOUND; }

int libusb_get_configuration(struct handle *handle, int *value) {
    *value = 1;
    return 0;
}

/* Only string descriptors are served. */
int libusb_control_transfer(struct handle *handle, uint8_t type, uint8_t request, uint16_t value, uint16_t language,
                            unsigned char *data, uint16_t size, unsigned timeout_ms) {
    const char *texts[] = {"", "Movidius Ltd.", "Virtual Myriad", "virtual"};
    unsigned char descriptor[64] = {4, 3, 0x09, 0x04};
    if (type != 0x80 || request != 6 || value < 0x300 || value > 0x303) return PIPE;
    for (int i = 0; texts[value & 3][i]; i++) {
        descriptor[2 * i + 2] = texts[value & 3][i];
        descriptor[2 * i + 3] = 0;
        descriptor[0] = 2 * i + 4;
    }
    size = size < descriptor[0] ? size : descriptor[0];
    memcpy(data, descriptor, size);
    return size;
}

/* The library */

int libusb_init(void **context) {
    if (context) *context = &known_devices;
    return 0;
}

void libusb_exit(void *context) {}

const char *libusb_strerror(int error) {
    switch (error) {
        case -3: return "Access denied (insufficient permissions)";
        case NO_DEVICE: return "No such device (it may have been disconnected)";
        case NOT_FOUND: return "Entity not found";
        case -6: return "Resource busy";
        case TIMEOUT: return "Operation timed out";
        case OVERFLOW: return "Overflow";
        default: return "Other error";
    }
}

/* pyusb binds these when it loads, and no host of a stick calls them. */
#define UNSUPPORTED(name) \
    int libusb_##name(void) { return NOT_SUPPORTED; }
UNSUPPORTED(set_debug)
UNSUPPORTED(set_interface_alt_setting)
UNSUPPORTED(attach_kernel_driver)
UNSUPPORTED(get_string_descriptor_ascii)
UNSUPPORTED(interrupt_transfer)
UNSUPPORTED(alloc_transfer)
UNSUPPORTED(free_transfer)
UNSUPPORTED(submit_transfer)
UNSUPPORTED(clear_halt)
UNSUPPORTED(get_max_iso_packet_size)
UNSUPPORTED(handle_events)
