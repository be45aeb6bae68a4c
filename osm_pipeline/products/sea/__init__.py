"""`sea_polygon`: the sea, from the coastlines in the store.

The bounds are divided into *cells*, the tiles of zoom 10. A cell that a coast runs through is split by it.
Any other takes sea or land from the cells around it. Islands are then cut out. So a fault in a coastline
spoils no more than its surroundings, and a moved node is drawn again only there.
"""
