// Views only do arithmetic on addresses, so host memory can stand behind them here.
#include <array>

#include "stepgraph/error.hpp"
#include "support/catch.hpp"
#include "tensor/internals.hpp"

using namespace stepgraph;

TEST_CASE("a shape takes any integers and refuses impossible ones") {
  const Shape shape{std::size_t{2}, 3, std::int64_t{4}};
  CHECK(shape.size() == 24);
  CHECK(shape.str() == "[2, 3, 4]");
  CHECK(Shape{}.size() == 1);
  CHECK(Shape{5, 0}.size() == 0);
  CHECK_THROWS_WITH((Shape{2, -1}), mentions("extent of -1"));
  CHECK_THROWS_AS((Shape{1LL << 40, 1LL << 40}), UsageError);
  CHECK_THROWS_AS((Shape{1, 1, 1, 1, 1, 1, 1}), UsageError);
  CHECK_THROWS_WITH(shape[3], mentions("no axis 3"));
}

TEST_CASE("views share memory and stay inside it") {
  std::array<float, 24> memory{};
  const Tensor<float> all{TensorInternals::make(
      std::make_shared<detail::BorrowedStorage>("grid", memory.data(), sizeof memory, nullptr),
      DType::fp32, {2, 3, 4})};
  CHECK(all[1][2].data() == &memory[20]);
  CHECK(all[1][2].shape() == Shape{4});
  CHECK(all.reshape({6, 4}).slice(1, 3).data() == &memory[4]);
  CHECK(all[1].view_as<std::uint8_t>().size() == 48);

  CHECK_THROWS_WITH(all[2], mentions("'grid' (fp32 [2, 3, 4]) has no rows 2 to 3"));
  CHECK_THROWS_AS(all[-1], UsageError);
  CHECK_THROWS_WITH(all.reshape({5, 5}), mentions("to [5, 5]"));
  CHECK_THROWS_AS(all.reshape({24}).slice(1, 3).view_as<std::int64_t>(), UsageError);
  CHECK_THROWS_WITH(Tensor<int>{all}, mentions("does not hold int32"));
  CHECK_THROWS_WITH(detail::require_matching("copy", all[0], all[0]), mentions("overlap"));
  CHECK_THROWS_WITH(detail::require_matching("copy", all[0], all[1][0]), mentions("sizes differ"));
  CHECK_THROWS_WITH(Tensor<float>{}.data(), mentions("no memory"));
}
