"""The kinds of product that there are."""

from osm_pipeline.products.base import Product
from osm_pipeline.products.feature_in_area import FeatureInArea
from osm_pipeline.products.neighbours import Neighbours
from osm_pipeline.products.python import PythonProduct
from osm_pipeline.products.sql import SqlProduct
from osm_pipeline.products.statistics import Statistics
from osm_pipeline.products.tiles.product import VectorTiles

KINDS: list[type[Product]] = [VectorTiles, Neighbours, Statistics, FeatureInArea, SqlProduct, PythonProduct]
