"""The two sets of defaults, and how a user's options change them."""

from dataclasses import dataclass, replace

from tsmend.options import Critic, Scaling, TrainOptions


@dataclass(frozen=True, slots=True, kw_only=True)
class Recipe:
    grus: tuple[int, ...]
    dense: tuple[int, ...]  # all but the last layer, which weighs the terms
    dropout: float
    from_base: bool  # the networks start from the base model's, whose sizes they must have
    steps: int
    batch: int  # points in a step
    passes: int = 4  # over each epoch's samples
    learning_rate: float
    soap: bool  # or else AdamW
    anneal: bool
    decay: float  # decoupled, on all weights
    gru_l2: float
    scaling: Scaling
    critic: Critic
    at_reward: bool
    wmse: bool
    catch_up: float  # more steps at the end, as a share, in which the validation part is learnt from too
    blend: bool  # with the simple methods, where validation shows that they help


RECIPES = {
    "default": Recipe(
        grus=(48, 48),
        dense=(64,),
        dropout=0.0,
        from_base=True,
        steps=1200,
        batch=1024,
        learning_rate=3e-3,
        soap=True,
        anneal=True,
        decay=0.05,
        gru_l2=0.0,
        scaling="zscore",
        critic="none",
        at_reward=True,
        wmse=False,
        catch_up=0.2,
        blend=True,
    ),
    "paper": Recipe(
        grus=(8, 256, 128),
        dense=(128, 64),
        dropout=0.2,
        from_base=False,
        steps=3000,
        batch=640,  # 128 runs of the mean length
        learning_rate=1e-3,
        soap=False,
        anneal=False,
        decay=0.0,
        gru_l2=1e-3,
        scaling="minmax",
        critic="wgan",
        at_reward=True,
        wmse=True,
        catch_up=0.0,
        blend=False,
    ),
}


def recipe_for(options: TrainOptions) -> Recipe:
    chosen = {name: getattr(options, name) for name in ("steps", "scaling", "critic", "at_reward", "wmse")}
    return replace(RECIPES[options.recipe], **{name: value for name, value in chosen.items() if value is not None})
