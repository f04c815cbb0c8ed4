import weakref

from controlplane.objects.placement.views import Views


def pod(node):
    return {"metadata": {"namespace": "n", "name": "p", "uid": "u"}, "spec": {"nodeName": node}}


def test_actors_share_the_view_of_a_version_and_one_that_lags_gets_its_own():
    views, old, new = Views(), pod(""), pod("a")
    ahead = views.pod(new)
    assert views.pod(new) is ahead
    assert views.pod(old).node == ""
    assert views.pod(new).node == "a"


def test_a_view_that_no_actor_holds_is_freed():
    views = Views()
    view = weakref.ref(views.pod(pod("a")))
    assert view() is None
