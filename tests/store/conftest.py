import pytest

pytest.register_assert_rewrite("tests.store.review_suite")
