#include "server/access/certificates.h"

#include <absl/strings/str_split.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <ctime>
#include <memory>
#include <vector>

namespace qlinear {
namespace {

template <typename T>
std::unique_ptr<T, void (*)(T*)> Own(T* object, void (*release)(T*)) {
  return {object, release};
}

auto Reader(std::string_view text) {
  return Own(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_vfree);
}

int NoPassword(char* /*to*/, int /*size*/, int /*writing*/, void* /*data*/) { return 0; }

// Those before the first that is malformed.
class Certificates {
 public:
  explicit Certificates(std::string_view text) {
    const auto reader = Reader(text);
    while (X509* next = PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassword, nullptr)) {
      sk_X509_push(all_, next);
    }
    ERR_clear_error();  // gRPC would take it for its own on this thread.
  }
  Certificates(const Certificates&) = delete;
  ~Certificates() { sk_X509_pop_free(all_, X509_free); }

  STACK_OF(X509) * all() const { return all_; }
  int size() const { return sk_X509_num(all_); }
  X509* first() const { return sk_X509_value(all_, 0); }

 private:
  STACK_OF(X509) * all_ = sk_X509_new_null();
};

std::chrono::sys_seconds TimeOf(const ASN1_TIME* time) {
  std::tm fields{};
  ASN1_TIME_to_tm(time, &fields);
  return std::chrono::sys_seconds(std::chrono::seconds(timegm(&fields)));
}

}  // namespace

bool AreWholeCertificates(std::string_view text) {
  const auto count = [&](std::string_view mark) {
    return std::ssize(std::vector<std::string_view>(absl::StrSplit(text, mark))) - 1;
  };
  const auto whole = std::ssize(Certificates(text));
  // The file may hold the key too. Each block has four runs of dashes.
  return whole > 0 && 2 * whole == count("CERTIFICATE-----") && count("-----") % 4 == 0;
}

bool IsKeyOf(std::string_view key, std::string_view chain) {
  const auto parsed =
      Own(PEM_read_bio_PrivateKey(Reader(key).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free);
  const Certificates certificates(chain);
  return parsed && certificates.size() > 0 &&
         X509_check_private_key(certificates.first(), parsed.get()) == 1;
}

Validity ValidityOf(std::string_view chain) {
  const Certificates certificates(chain);
  return {TimeOf(X509_get0_notBefore(certificates.first())),
          TimeOf(X509_get0_notAfter(certificates.first()))};
}

bool LeadsTo(std::string_view chain, std::string_view authorities) {
  const Certificates presented(chain);
  const Certificates trusted(authorities);
  const auto context = Own(X509_STORE_CTX_new(), X509_STORE_CTX_free);
  X509_STORE_CTX_init(context.get(), nullptr, presented.first(), presented.all());
  X509_STORE_CTX_set0_trusted_stack(context.get(), trusted.all());
  X509_STORE_CTX_set_flags(context.get(), X509_V_FLAG_NO_CHECK_TIME | X509_V_FLAG_PARTIAL_CHAIN);
  const bool leads = X509_verify_cert(context.get()) == 1;
  ERR_clear_error();
  return leads;
}

}  // namespace qlinear
