"""Time 1,000 exact questions of 1 to 6 hops, and measure how well they can be answered without their images.

    python benchmarks/rendered_scenes.py DIRECTORY

Each blind classifier is trained on 4,000 questions from another seed, and is tested on the 1,000.
"""

import os
import re
from collections import Counter, defaultdict

import numpy as np
from common import create_output_directory, measure_command, read_json
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB

QUESTIONS_PER_SCENE = 2
TEST_QUESTION_COUNT = 1000
TRAINING_QUESTION_COUNT = 4000
CLASSIFIERS = {
    "naive Bayes": MultinomialNB,
    "logistic regression": lambda: LogisticRegression(C=0.1, max_iter=300),
    "random forest": lambda: RandomForestClassifier(60, min_samples_leaf=3, random_state=0),
}


def time_command(directory, command, *arguments):
    """Run a command in a new process, and print its wall and CPU time, start-up included."""
    before = os.times()
    seconds = measure_command(command, *arguments, cache_directory=directory / "cache").seconds
    after = os.times()
    cpu_seconds = after.children_user + after.children_system - before.children_user - before.children_system
    print(f"{command}: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU time", flush=True)


def generate_records(directory, question_count, seed):
    """Render scenes, generate their questions, and return the records by asked property."""
    render_arguments = ["--count", question_count // QUESTIONS_PER_SCENE, "--seed", seed, "--out", directory]
    generate_arguments = ["--hops", "1-6", "--per-image", QUESTIONS_PER_SCENE, "--out", directory / "questions.json"]
    time_command(directory, "render-scenes", *render_arguments)
    time_command(directory, "generate", directory / "scene_graphs.json", *generate_arguments)
    records = read_json(directory / "questions.json").values()
    print(f"{len(records)} questions", flush=True)
    records_by_property = defaultdict(list)
    for record in records:
        records_by_property[record["semantic"][-1]["argument"]].append(record)
    return records_by_property


def predict_answers(training_records, test_records):
    """Yield the name and the predictions of each blind baseline, for the questions about one property."""
    answers = [record["answer"] for record in training_records]
    yield "most frequent answer", [Counter(answers).most_common(1)[0][0]] * len(test_records)
    vectorizer = CountVectorizer(ngram_range=(1, 3), token_pattern=r"\w+", lowercase=False, min_df=2)
    training_features = vectorizer.fit_transform(record["question"] for record in training_records)
    test_features = vectorizer.transform(record["question"] for record in test_records)
    question_words = [set(re.findall(r"\w+", record["question"])) for record in test_records]
    for name, build_classifier in CLASSIFIERS.items():
        classifier = build_classifier().fit(training_features, answers)
        probabilities = classifier.predict_proba(test_features)
        is_mentioned = np.array([[answer in words for answer in classifier.classes_] for words in question_words])
        for variant, sign in (("", 0), (", excluding mentioned answers", -1), (", preferring mentioned answers", 1)):
            yield name + variant, classifier.classes_[(probabilities + sign * is_mentioned).argmax(axis=1)]


def main():
    output_directory = create_output_directory(exist_ok=False)
    test_set = generate_records(output_directory / "test", TEST_QUESTION_COUNT, seed=0)
    training_set = generate_records(output_directory / "training", TRAINING_QUESTION_COUNT, seed=1)
    correct_counts = Counter()
    for property_name, records in test_set.items():
        answer_counts = Counter(record["answer"] for record in records)
        print(f"{property_name}: {dict(answer_counts)}")
        correct_counts["chance"] += len(records) / len(answer_counts)
        for name, predictions in predict_answers(training_set[property_name], records):
            pairs = zip(predictions, records, strict=True)
            correct_counts[name] += sum(prediction == record["answer"] for prediction, record in pairs)
    question_count = sum(map(len, test_set.values()))
    for name, correct_count in correct_counts.items():
        print(f"{name}: {100 * correct_count / question_count:.1f}%")


if __name__ == "__main__":
    main()
