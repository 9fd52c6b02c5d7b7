#include "log/log_relay.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

namespace proflens {
namespace {

class Relay : public Sink {
 public:
  explicit Relay(const Text& folder) : socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    timeval patience{5, 0};
    for (int option : {SO_SNDTIMEO, SO_RCVTIMEO})
      setsockopt(socket_, SOL_SOCKET, option, &patience, sizeof patience);
    // An address has room for only a short path.
    int opened = open(folder.c_str(), O_PATH | O_CLOEXEC);
    sockaddr_un address{AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d/relay", opened);
    works = connect(socket_, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0;
    close(opened);
  }
  ~Relay() override { close(socket_); }

  void write(std::string_view bytes) override {
    while (works && !bytes.empty()) {
      ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
      count > 0 ? bytes.remove_prefix(count) : void(works = errno == EINTR);
    }
  }

  bool is_confirmed() {
    char answer;
    return works && shutdown(socket_, SHUT_WR) == 0 && recv(socket_, &answer, 1, 0) == 1;
  }

  bool works;

 private:
  int socket_;
};

}  // namespace

bool relay_log(Recording& recording, const Text& folder, const Text& name) {
  Relay relay(folder);
  if (!relay.works) return false;
  std::string_view with_zero(name.c_str(), name.size() + 1);
  LogCursor cursor;
  relay.write(with_zero);
  write_checkpoint(recording, cursor, relay, false);
  relay.write(with_zero);  // again, which shows that nothing is missing
  return relay.is_confirmed();
}

}  // namespace proflens
