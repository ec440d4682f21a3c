// Both sides of shared memory, and the admission behind it, without gRPC.
#include "proto/handover.h"
#include "tests/support/local_service.h"
#include "tests/support/process.h"
#include "tests/support/random.h"
#include "tests/support/ring_client.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

class RingsTest : public DeviceTest {};
QLINEAR_ON_EACH_DEVICE(RingsTest);

TEST_P(RingsTest, ClientsKeepTheirBitsBesideOneThatScribbles) {
  LocalService server(NewBackend(), kMoeSample, /*threads=*/2);
  const std::vector<v1::Call> calls = MoeCalls();
  LocalService::Attached first = server.Attach();
  const std::vector<std::string> expected = RingClient(first.memory).Call(calls);

  std::jthread scribbler([&](const std::stop_token& stop) {
    for (Random random(1); !stop.stop_requested(); std::this_thread::yield()) {
      // Unpinning waits for the GPU, so on a busy one the memory may come back slowly.
      if (server.service().budget.used() > int64_t{16} * shm::kBytes) continue;
      LocalService::Attached attached = server.Attach();
      RingClient client(attached.memory);
      const shm::Mapping mapping(attached.memory);
      for (const v1::Call& call : calls) {
        client.Send(call);
        for (int i = 0; i < 100; ++i)
          mapping.all()[random.Between(0, 1 << 17)] = random.Between(0, 255);
      }
      server.Detach(attached).IgnoreError();
    }
  });
  std::vector<std::jthread> honest(3);
  for (std::jthread& thread : honest) {
    thread = std::jthread([&] {
      LocalService::Attached attached = server.Attach();
      RingClient client(attached.memory);
      for (int round = 0; round < 12; ++round) {  // More than once round the rings.
        EXPECT_TRUE(client.Call(calls) == expected);
        // Alone, a call is computed in place.
        for (const int i : {2 * round, 2 * round + 1})
          EXPECT_TRUE(client.Call({&calls[i], 1}).front() == expected[i]);
      }
      EXPECT_THAT(server.Detach(attached), FailsWith(Code::kCancelled, ""));
    });
  }
  honest.clear();
  scribbler = {};
  server.Detach(first).IgnoreError();
  EXPECT_TRUE(Eventually([&] { return server.service().budget.used() == 0; }));
}

TEST(AttachmentTest, ARequestBeyondItsMemoryDetachesTheClient) {
  LocalService server(NewCpuBackend(1), kMoeSample, /*threads=*/1);
  constexpr shm::Extent kFine{kMiB, 128};
  for (const shm::Request& request :
       std::initializer_list<shm::Request>{{shm::kSlots, kFine, kFine, kFine},
                                           {0, {shm::kBytes - 64, 128}, kFine, kFine},
                                           {0, {kMiB, shm::kMaxHeaderBytes + 1}, kFine, kFine},
                                           {0, kFine, {kMiB, UINT32_MAX}, kFine},
                                           {0, kFine, kFine, {0, 128}},
                                           {0, kFine, kFine, {kMiB + 2, 128}}}) {
    LocalService::Attached attached = server.Attach();
    shm::Mapping(attached.memory).control().requests.Write(0, request);
    EXPECT_THAT(attached.end.get(), FailsWith(Code::kInvalidArgument, "shared memory"));
  }
}

TEST(HandoverTest, OnlyTheTicketGetsMemoryWhoseSizeIsSealed) {
  const shm::Counter counter;
  v1::AttachResponse forged = counter.invitation();
  forged.mutable_ticket()->front() ^= 1;
  const shm::Claim stranger(forged);
  const shm::Claim invited(counter.invitation());
  counter.HandOver(shm::NewMemory());
  EXPECT_THROW(stranger.Collect(), Error);
  const Descriptor memory = invited.Collect();
  for (const off_t size : {0U, 2 * shm::kBytes}) EXPECT_NE(ftruncate(memory.get(), size), 0);

  forged.set_socket("elsewhere");
  EXPECT_THAT(Catch([&] { const shm::Claim remote(forged); }),
              FailsWith(Code::kFailedPrecondition, "another machine"));
}

TEST(HeapTest, BuffersNeverOverlapAndAllComesBack) {
  const auto heap = std::make_shared<shm::Heap>(shm::NewMemory());
  Random random(1);
  std::vector<std::optional<Buffer>> held(200);
  for (int i = 0; i < 5000; ++i) {
    const int index = random.Between(0, 199);
    std::optional<Buffer>& buffer = held[index];
    if (buffer) {
      ASSERT_EQ(std::ranges::count(buffer->bytes, index), buffer->bytes.size());
    }
    buffer = heap->Take(random.Between(1, 2000), shm::kBytes);
    std::ranges::fill(buffer.value().bytes, index);
  }
  held.clear();
  EXPECT_TRUE(heap->Take(shm::kBytes - sizeof(shm::Control), shm::kBytes));
}

TEST(BudgetTest, GreedyClientsGetEqualSharesAndLeaveRoom) {
  Budget server("the server", 700);
  Accounts accounts(server);
  const std::array clients{accounts.Of("a"), accounts.Of("b"), accounts.Of("c")};
  EXPECT_EQ(accounts.Of("a"), clients[0]);
  std::vector<Budget::Charge> charges;
  for (int i = 0; i < 3000; ++i) {
    Catch([&] {
      charges.push_back(clients[i % 3]->budget.Reserve(1, Portion::kAll));
    }).IgnoreError();
  }
  for (const auto& client : clients) EXPECT_NEAR(client->budget.used(), 200, 2);
  EXPECT_NO_THROW(accounts.Of("polite")->budget.Reserve(90, Portion::kAll));
}

}  // namespace
}  // namespace qlinear::test
