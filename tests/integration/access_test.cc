#include "tests/integration/harness.h"

namespace qlinear::test {
namespace {

class AccessTest : public testing::Test {
 protected:
  static Client As(const ServerProcess& server, const std::string& token) {
    return Client({.address = server.address(), .token = token, .retry = false});
  }

  static absl::Status CallWith(const ServerProcess& server, const TlsOptions& tls) {
    return Client({.address = server.address(), .tls = tls, .retry = false})
        .Gemv(SampleGemv())
        .status();
  }

  TempDir folder_;
  fs::path users_ = WriteFile(folder_ / "users", "user-secret\n");
  fs::path admins_ = WriteFile(folder_ / "admins", "admin-secret");
};

TEST_F(AccessTest, EveryRpcButHealthNeedsTheToken) {
  const ServerProcess server(WithSample({"--token-file", users_}));
  Words paths{"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
              "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"};
  for (const auto* file : {v1::Tensor::descriptor()->file(), v1::ModelInfo::descriptor()->file()}) {
    const auto& service = *file->service(0);
    for (int i = 0; i < service.method_count(); ++i) {
      paths.push_back(fmt::format("/{}/{}", service.full_name(), service.method(i)->name()));
    }
  }
  for (const std::string& path : paths) {
    EXPECT_THAT(CallRaw(server, path, ""), FailsWith(Code::kUnauthenticated, "token")) << path;
  }
  EXPECT_EQ(Health(server), "SERVING");
}

TEST_F(AccessTest, AdminCallsNeedTheirOwnTokenAndNoneIsLogged) {
  ServerProcess server(WithSample({"--token-file", users_, "--admin-token-file", admins_}));
  for (const char* wrong : {"user-secre", "user-secrets", "USER-SECRET"}) {
    EXPECT_THAT(As(server, wrong).Gemv(SampleGemv()),
                FailsWith(Code::kUnauthenticated, "unknown token"));
  }
  EXPECT_THAT(As(server, "user-secret").Gemv(SampleGemv()), IsOk());
  EXPECT_THAT(As(server, "user-secret").UnloadModel("sample"),
              FailsWith(Code::kPermissionDenied, "admin"));
  EXPECT_THAT(As(server, "admin-secret").Gemv(SampleGemv()), IsOk());
  EXPECT_THAT(As(server, "admin-secret").UnloadModel("sample"), IsOk());
  EXPECT_THAT(server.Get("/metrics").body, Not(HasSubstr("secre")));
  server.Stop();
  EXPECT_THAT(server.output(), Not(HasSubstr("secre")));
}

TEST_F(AccessTest, BeyondLoopbackItMustBeProtectedOrToldNotToBe) {
  for (const char* address : {"0.0.0.0:0", "[::]:0"}) {
    const Outcome open =
        RunCommand(ServerCommand(WithSample({"--listen", address, "--admin-token-file", admins_})));
    EXPECT_EQ(open.exit_code, 1);
    EXPECT_THAT(open.output, HasSubstr("--insecure"));
  }
  EXPECT_NE(RunCommand(ServerCommand(WithSample({"--token-file", ""}))).exit_code, 0);

  const Words with_tokens = WithSample({"--listen", "0.0.0.0:0", "--token-file", users_});
  EXPECT_THAT(RunCommand(ServerCommand(with_tokens)).output, HasSubstr("--plaintext"));
  Words allowed = with_tokens;
  allowed.emplace_back("--plaintext");
  EXPECT_EQ(ServerProcess(allowed).Stop(), 0);

  const ServerProcess server(WithSample({"--listen", "0.0.0.0:0", "--insecure"}));
  Client client({.address = "127.0.0.1" + server.address().substr(server.address().find(':'))});
  EXPECT_THAT(client.Gemv(SampleGemv()), IsOk());
  EXPECT_THAT(client.UnloadModel("sample"), FailsWith(Code::kPermissionDenied, "admin"));
}

TEST_F(AccessTest, TokensRotateWithoutARestart) {
  const ServerProcess server(WithSample({"--token-file", users_}));
  Client old = As(server, "user-secret");
  ASSERT_THAT(old.Gemv(SampleGemv()), IsOk());
  WriteFile(users_, "\xEF\xBB\xBFone \r\n\r\ntwo\r\n");  // As Windows saves it.
  EXPECT_TRUE(Eventually([&] { return absl::IsUnauthenticated(old.Gemv(SampleGemv()).status()); }));
  for (const char* token : {"one", "two"})
    EXPECT_THAT(As(server, token).Gemv(SampleGemv()), IsOk());
}

TEST_F(AccessTest, ATokenThatIsNotInTheFileStopsWorking) {
  const ServerProcess server(WithSample({"--token-file", users_}));
  Client client = As(server, "user-secret");
  const auto code_becomes = [&](Code code) {
    return Eventually([&] { return client.Gemv(SampleGemv()).status().code() == code; });
  };
  for (const std::string_view text :
       {"# user-secret", "other # user-secret\nnot a token\n\xFF", "", "gone"}) {
    WriteFile(users_, "user-secret  # the frontends\n");
    ASSERT_TRUE(code_becomes(Code::kOk));
    text == "gone" ? void(fs::remove(users_)) : void(WriteFile(users_, text));
    EXPECT_TRUE(code_becomes(Code::kUnauthenticated)) << text;
    for (const char* token : {"", "#"})
      EXPECT_THAT(As(server, token).Gemv(SampleGemv()), FailsWith(Code::kUnauthenticated, ""));
  }
}

TEST_F(AccessTest, ABrokenPairLeavesTheLastGoodOneInUse) {
  const Identity good = MakeIdentity(folder_.path(), "good");
  const Identity other = MakeIdentity(folder_.path(), "other");
  const std::string chain = ReadFile(good.certificate);
  for (const std::string& broken :
       {std::string(), ReadFile(other.certificate), chain + chain.substr(0, 200)}) {
    const fs::path served = WriteFile(folder_ / "served.crt", chain);
    ServerProcess server(WithSample({"--tls-cert", served, "--tls-key", good.key}));
    WriteFile(served, broken);
    server.AwaitLog("keeping the old certificate");
    EXPECT_THAT(CallWith(server, {chain}), IsOk());
  }
}

TEST_F(AccessTest, AnExpiredCertificateIsReported) {
  const Identity old = MakeIdentity(
      folder_.path(), "old", {"-not_before", "19991231000000Z", "-not_after", "20000101000000Z"});
  ServerProcess server(WithSample({"--tls-cert", old.certificate, "--tls-key", old.key}));
  EXPECT_THAT(server.AwaitLog("the certificate has expired"), HasSubstr("2000-01-01"));
  EXPECT_EQ(server.Metric("qlinear_certificate_expiry_timestamp_seconds"), 946'684'800);
}

TEST_F(AccessTest, RemovingACaEndsItsConnections) {
  const Identity identity = MakeIdentity(folder_.path(), "server");
  const Identity stays = MakeIdentity(folder_.path(), "stays");
  const Identity goes = MakeIdentity(folder_.path(), "goes");
  const fs::path authorities =
      WriteFile(folder_ / "cas", ReadFile(stays.certificate) + ReadFile(goes.certificate));
  const ServerProcess server(WithSample({"--tls-cert", identity.certificate, "--tls-key",
                                         identity.key, "--tls-client-ca", authorities}));
  const auto connect = [&](const Identity& own) {
    const TlsOptions tls{ReadFile(identity.certificate), ReadFile(own.certificate),
                         ReadFile(own.key)};
    return Client({.address = server.address(), .tls = tls, .retry = false});
  };
  Client staying = connect(stays);
  Client going = connect(goes);
  for (Client* client : {&staying, &going}) ASSERT_THAT(client->Gemv(SampleGemv()), IsOk());
  WriteFile(authorities, ReadFile(stays.certificate));
  EXPECT_TRUE(Eventually([&] { return !going.Gemv(SampleGemv()).ok(); }));
  EXPECT_THAT(going.Gemv(SampleGemv()), Not(IsOk()));
  EXPECT_THAT(staying.Gemv(SampleGemv()), IsOk());
}

TEST_F(AccessTest, TlsAndItsRotation) {
  const Identity identity = MakeIdentity(folder_.path(), "first");
  const Identity next = MakeIdentity(folder_.path(), "second");
  const ServerProcess server(
      WithSample({"--tls-cert", identity.certificate, "--tls-key", identity.key}));
  EXPECT_THAT(CallWith(server, {ReadFile(identity.certificate)}), IsOk());
  EXPECT_THAT(CallWith(server, {ReadFile(next.certificate)}), FailsWith(Code::kUnavailable, ""));
  EXPECT_THAT(As(server, "").Gemv(SampleGemv()), FailsWith(Code::kUnavailable, ""));

  const Outcome mismatched = RunCommand(
      ServerCommand(WithSample({"--tls-cert", next.certificate, "--tls-key", identity.key})));
  EXPECT_THAT(mismatched.output, HasSubstr("expected the unencrypted PEM key"));

  WriteFile(identity.key, ReadFile(next.key));
  WriteFile(identity.certificate, ReadFile(next.certificate));
  EXPECT_TRUE(Eventually([&] { return CallWith(server, {ReadFile(next.certificate)}).ok(); }));
}

TEST_F(AccessTest, MutualTls) {
  const Identity identity = MakeIdentity(folder_.path(), "server");
  const Identity known = MakeIdentity(folder_.path(), "known");
  const Identity stranger = MakeIdentity(folder_.path(), "stranger");
  const ServerProcess server(WithSample({"--tls-cert", identity.certificate, "--tls-key",
                                         identity.key, "--tls-client-ca", known.certificate}));
  const std::string root = ReadFile(identity.certificate);
  EXPECT_THAT(CallWith(server, {root, ReadFile(known.certificate), ReadFile(known.key)}), IsOk());
  EXPECT_THAT(CallWith(server, {root, ReadFile(stranger.certificate), ReadFile(stranger.key)}),
              FailsWith(Code::kUnavailable, ""));
  EXPECT_THAT(CallWith(server, {root}), FailsWith(Code::kUnavailable, ""));
}

}  // namespace
}  // namespace qlinear::test
