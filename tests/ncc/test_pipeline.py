"""The pipeline's steps can be used again, and free what nobody keeps."""

import weakref

import ncc
from ncc.options import Options
from ncc.pipeline import Pipeline


def test_one_optimised_model_gives_each_shave_counts_own_blob(convnet):
    steps = Pipeline(Options.of({"target": "oak"}))
    optimized = steps.optimize(steps.load(steps.open(convnet)))

    for shaves in (1, 6, 16):
        target = steps.options.changed({"shaves": shaves}).target
        assert steps.emit(steps.plan(optimized, target)).blob == ncc.compile(convnet, target="oak", shaves=shaves)


def test_plans_that_share_rounded_weights_give_the_same_blobs(convnet):
    steps, kept = Pipeline(Options.of({"target": "oak"})), {}
    optimized = steps.optimize(steps.load(steps.open(convnet)))

    for shaves in (1, 6, 16):
        planned = steps.plan(optimized, steps.options.changed({"shaves": shaves}).target, kept)
        assert steps.emit(planned).blob == ncc.compile(convnet, target="oak", shaves=shaves)
    assert kept[True].rounded


def test_nested_steps_free_the_loaded_graph_while_it_is_optimised(convnet):
    loaded, alive = [], {}

    def observe(step, graph):
        loaded.append(weakref.ref(graph))
        alive[step] = loaded[0]() is not None

    steps = Pipeline(Options.of({"scale": 255}), observe=observe)
    steps.optimize(steps.load(steps.open(convnet)))

    assert alive.pop("import") and not any(alive.values())
