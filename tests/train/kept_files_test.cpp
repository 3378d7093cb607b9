#include <map>

#include "support/catch.hpp"
#include "train/sample_run.hpp"

using namespace train;

namespace {

struct KeepingRun : SampleRun {
  KeepingRun() {
    options.keeps_best = true;
    options.keep_last = 2;
  }

  /// Starts or resumes, and saves each step after validating it. Returns those that were best.
  std::vector<int> train(const std::map<int, double>& losses) const {
    Keeper keeper{options, corpus};
    keeper.start();
    std::vector<int> best;
    for (const auto& [step, loss] : losses) {
      if (keeper.add_validation(step, loss)) best.push_back(step);
      keeper.save(checkpoint(step));
    }
    return best;
  }

  /// The step in each file run.LABEL.safetensors, by its label.
  std::map<std::string, int> kept() const {
    std::map<std::string, int> steps;
    for (const auto& entry : std::filesystem::directory_iterator{folder / ""}) {
      if (entry.path() == options.checkpoint || entry.path() == corpus.path()) continue;
      const Checkpoint found = read_checkpoint(entry.path(), {options, corpus}).checkpoint;
      CHECK(found == checkpoint(found.progress.step));
      steps[entry.path().stem().string().substr(4)] = static_cast<int>(found.progress.step);
    }
    return steps;
  }
};

using KeptSteps = std::map<std::string, int>;

}  // namespace

TEST_CASE("the best and the last checkpoints are kept across a resume") {
  KeepingRun run;
  CHECK(run.train({{1, 3}, {2, 2}, {3, 2}, {9, 2.5}}) == std::vector{1, 2});
  CHECK(run.kept() == KeptSteps{{"best", 2}, {"step-3", 3}, {"step-9", 9}});
  CHECK(std::filesystem::hard_link_count(run.options.checkpoint) == 2);
  CHECK(run.train({{10, 2.2}}).empty());
  CHECK(run.kept() == KeptSteps{{"best", 2}, {"step-9", 9}, {"step-10", 10}});
  run.options.keep_last = 1;
  CHECK(run.train({{11, 1}}) == std::vector{11});
  CHECK(run.train({}).empty());
  CHECK(run.kept() == KeptSteps{{"best", 11}, {"step-11", 11}});
}

TEST_CASE("a resume makes up for a kill just after the checkpoint was written") {
  KeepingRun run;
  run.train({{1, 3}, {2, 4}});
  const double loss = GENERATE(2., 3.5);
  {
    LockedFile file{run.options.checkpoint};
    write_checkpoint(file, {run.options, run.corpus}, run.checkpoint(3), loss);
  }
  std::filesystem::create_hard_link(run.options.checkpoint, run.options.checkpoint + ".tmp");

  Options follower = run.options;
  follower.world.size = 2;
  follower.world.rank = 1;
  Keeper other_rank{follower, run.corpus};
  other_rank.start();
  CHECK(other_rank.add_validation(4, 2.5) == (loss > 2.5));

  run.train({});
  CHECK(run.kept() == KeptSteps{{"best", loss < 3 ? 3 : 1}, {"step-2", 2}, {"step-3", 3}});
}

TEST_CASE("the best is chosen anew when the validation data changes") {
  KeepingRun run;
  run.train({{1, 1}});
  run.options.data = {run.corpus.path()};
  run.options.validation_data = {run.folder.write("held-out.txt", "a step.\n")};
  const Corpus other{run.options};
  Keeper keeper{run.options, other};
  keeper.start();
  CHECK(keeper.add_validation(2, 3));
  CHECK_FALSE(keeper.add_validation(3, 4));
}

TEST_CASE("the best is chosen anew when other sequences validate") {
  KeepingRun run;
  run.corpus = Corpus{run.folder.write("long.txt", std::string(1000, 'a'))};
  run.options.validation_batches = 2;
  run.train({{1, 1}});
  run.options.config.batch = 8;
  run.options.recipe.micro_batches = 1;
  SECTION("as many sequences in other batches are the same ones") {
    run.options.validation_batches = 1;
    CHECK(run.read().changes.empty());
    CHECK(run.train({{2, 3}}).empty());
  }
  SECTION("more are not") {
    CHECK(run.read().changes ==
          std::vector<std::string>{
              "val_sequences was 8 and is now 16; the best validation loss starts anew"});
    CHECK_FALSE(run.read().checkpoint.progress.losses.best_validation);
    CHECK(run.train({{2, 3}, {3, 4}}) == std::vector{2});
    CHECK(run.train({{4, 3.5}}).empty());
  }
  SECTION("which matters only to --keep-best") {
    run.options.keeps_best = false;
    CHECK(run.read().changes.empty());
    CHECK(run.read().checkpoint == run.checkpoint(1));
  }
}

TEST_CASE("a checkpoint that was not validated is never the best") {
  const KeepingRun run;
  run.train({{1, 3}});
  run.save(2);
  run.train({});
  CHECK(run.kept() == KeptSteps{{"best", 1}, {"step-1", 1}, {"step-2", 2}});
}

TEST_CASE("after going back to a kept checkpoint the later ones do not push new ones out") {
  const KeepingRun run;
  run.train({{1, 1}, {8, 2}, {9, 2}});
  std::filesystem::remove(run.options.checkpoint);
  std::filesystem::copy_file(run.folder / "run.best.safetensors", run.options.checkpoint);
  run.train({{2, 2}, {3, 2}});
  CHECK(run.kept() ==
        KeptSteps{{"best", 1}, {"step-2", 2}, {"step-3", 3}, {"step-8", 8}, {"step-9", 9}});
}

TEST_CASE("only the names of kept checkpoints are ever removed") {
  const KeepingRun run;
  const auto names = {"run.step-01.safetensors", "run.step-1.safetensors.old", "run.step-1.txt",
                      "run.step-.safetensors", "rerun.step-1.safetensors"};
  for (const char* name : names) run.folder.write(name, "mine");
  run.train({{2, 1}, {3, 1}, {4, 1}});
  for (const char* name : names) CHECK(contents_of(run.folder / name) == "mine");
}

TEST_CASE("what another run kept is refused and left alone") {
  KeepingRun run;
  run.train({{1, 3}});
  const KeptSteps before = run.kept();
  std::filesystem::remove(run.options.checkpoint);
  CHECK_THROWS_WITH(run.train({}), mentions("run.best.safetensors: it was kept by an earlier"));
  run.options.keeps_best = false;
  CHECK_THROWS_WITH(run.train({}), mentions("run.step-1.safetensors: it was kept by an earlier"));
  CHECK(run.kept() == before);

  run.options.seed = 1;
  run.options.keep_last = 0;
  run.train({{2, 1}});
  run.options.keeps_best = true;
  CHECK_THROWS_WITH(run.train({}), mentions("run.best.safetensors: it belongs to another run"));
}

TEST_CASE("a flag that is added at a resume leaves another run's kept files alone") {
  KeepingRun run;
  run.train({{1, 3}, {2, 4}});
  const std::string first = contents_of(run.folder / "run.step-1.safetensors");
  std::filesystem::remove(run.options.checkpoint);
  run.options.keeps_best = false;
  run.options.keep_last = 0;
  SECTION("with another seed") { run.options.seed = 1; }
  SECTION("with another rate") { run.options.recipe.peak_rate = 1; }
  SECTION("with other first weights") {
    run.options.init_from = run.folder / "run.best.safetensors";
  }
  run.train({{5, 1}});
  run.options.keep_last = 1;
  CHECK_THROWS_WITH(run.train({}), mentions("run.step-1.safetensors: it belongs to another run"));
  run.options.keep_last = 0;
  run.options.keeps_best = true;
  CHECK_THROWS_WITH(run.train({}), mentions("run.best.safetensors: it belongs to another run"));
  for (const char* name : {"run.step-1.safetensors", "run.best.safetensors"}) {
    CHECK(contents_of(run.folder / name) == first);
  }
}

TEST_CASE("kept files stay a run's own when its recipe changes or an earlier release began it") {
  KeepingRun run;
  if (GENERATE(false, true)) {
    std::filesystem::copy_file("tests/train/data/version-1.safetensors", run.options.checkpoint);
  }
  run.train({{8, 1}});
  run.options.recipe.steps = 40;
  run.train({{9, 2}});
  run.train({{10, 2}});
  CHECK(run.kept() == KeptSteps{{"best", 8}, {"step-9", 9}, {"step-10", 10}});
}
