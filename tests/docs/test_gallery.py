from relay_schedule import parse
from tests.docs import gallery


def test_the_gallery_is_what_the_library_says():
    hint = "Run `python -m tests.docs.gallery`."
    assert gallery.PAGE.read_text(encoding="utf-8") == gallery.page(), hint


def test_sql_takes_each_recipe_and_builds_the_same_specs(db, relay):
    for recipes in gallery.RECIPES.values():
        for name, recipe in recipes.items():
            relay.schedule_job(name, gallery.spec(recipe), "SELECT 1")
            if not isinstance(recipe, str):
                (built,) = db.execute(f"SELECT pgrelay.{gallery.call(recipe)}::text").fetchone()
                assert parse(built) == parse(gallery.spec(recipe))
