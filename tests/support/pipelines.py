"""A table with missing values and text, and a pipeline that accepts it."""

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def make_table(row_count=120):
    rng = np.random.default_rng(0)
    area, age = rng.lognormal(4, 0.4, row_count), rng.exponential(20, row_count)
    region = rng.choice(["east", "north", "west"], row_count)
    price = 2 * area - age + 30 * (region == "west") + rng.normal(0, 20, row_count)
    age[::7] = np.nan
    return pd.DataFrame({"area": area, "age": age, "region": region, "price": price})


def build_pipeline(estimator, strategy="mean"):
    numeric = make_pipeline(SimpleImputer(strategy=strategy), StandardScaler())
    parts = [("numeric", numeric, ["area", "age"]), ("coded", OneHotEncoder(), ["region"])]
    return make_pipeline(ColumnTransformer(parts), estimator)
