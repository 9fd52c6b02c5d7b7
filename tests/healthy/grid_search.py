"""A search over the parameters of a scikit-learn pipeline, on two worker processes."""

from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

grid = {"pca__n_components": [10, 30], "svc__C": [0.1, 1, 10]}
search = GridSearchCV(make_pipeline(PCA(), SVC()), grid, n_jobs=2)
print(search.fit(*load_digits(return_X_y=True)).best_score_)
